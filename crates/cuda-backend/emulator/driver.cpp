// A stand-in for the CUDA driver and cuBLAS, for tests on machines without a GPU.
//
// It has two devices, whose memory is the host's. Queued work runs only when something waits for
// it, so code that forgets to wait reads stale data. The declarations are NVIDIA's own, from
// cuda.h.

#include <cuda.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "device.h"

#include "../kernels/all.cu"

struct CUctx_st {};

struct CUstream_st {
    CUcontext context;
    std::deque<std::function<void()>> waiting;
    size_t finished = 0;

    size_t queued() const { return finished + waiting.size(); }

    void run_until(size_t position) {
        while (finished < position) {
            waiting.front()();
            waiting.pop_front(), finished++;
        }
    }
};

struct CUevent_st {
    CUcontext context;
    CUstream stream = nullptr;
    size_t position = 0;

    void wait() const {
        if (stream) stream->run_until(position);
    }
};

namespace {

constexpr int DEVICES = 2;
constexpr size_t DEVICE_BYTES = size_t(2) << 30;

struct Allocation {
    size_t bytes;
    bool on_device;
};

std::mutex lock;
CUctx_st contexts[DEVICES];
thread_local CUcontext current;
std::map<CUdeviceptr, Allocation> allocations;
size_t device_bytes;

// Starts every call that needs a context. As on a GPU, a failed kernel fails all that follow.
#define ENTER                                                                                      \
    std::lock_guard guard(lock);                                                                   \
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;                                               \
    if (trapped) return CUDA_ERROR_LAUNCH_FAILED

CUresult outcome() { return trapped ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS; }

// Whether the range lies in one allocation, of device or pinned memory.
bool is_allocated(CUdeviceptr address, size_t bytes) {
    auto found = allocations.upper_bound(address);
    return found != allocations.begin() &&
           (--found, address + bytes <= found->first + found->second.bytes);
}

CUresult allocate(CUdeviceptr* address, size_t bytes, bool on_device) {
    ENTER;
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (bytes > DEVICE_BYTES - (on_device ? device_bytes : 0)) return CUDA_ERROR_OUT_OF_MEMORY;
    void* memory = aligned_alloc(256, (bytes + 255) / 256 * 256);
    // As floats these are NaN, which gives away a result that was never written.
    memset(memory, 0xff, std::min(bytes, size_t(64) << 20));
    allocations[*address = CUdeviceptr(memory)] = {bytes, on_device};
    device_bytes += on_device ? bytes : 0;
    return CUDA_SUCCESS;
}

CUresult release(CUdeviceptr address, bool on_device) {
    ENTER;
    auto found = allocations.find(address);
    if (found == allocations.end() || found->second.on_device != on_device)
        return CUDA_ERROR_INVALID_VALUE;
    device_bytes -= on_device ? found->second.bytes : 0;
    allocations.erase(found);
    free((void*)address);
    return CUDA_SUCCESS;
}

CUresult enqueue(CUstream stream, std::function<void()> work) {
    if (!stream || stream->context != current) return CUDA_ERROR_INVALID_HANDLE;
    stream->waiting.push_back(std::move(work));
    return CUDA_SUCCESS;
}

} // namespace

CUresult cuInit(unsigned) {
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && !*visible ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
    switch (error) {
#define NAME(error)                                                                                \
    case error: return *name = #error, CUDA_SUCCESS
        NAME(CUDA_ERROR_INVALID_CONTEXT);
        NAME(CUDA_ERROR_INVALID_HANDLE);
        NAME(CUDA_ERROR_INVALID_VALUE);
        NAME(CUDA_ERROR_LAUNCH_FAILED);
        NAME(CUDA_ERROR_NO_DEVICE);
        NAME(CUDA_ERROR_NOT_FOUND);
        NAME(CUDA_ERROR_OUT_OF_MEMORY);
    default: return *name = nullptr, CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDeviceGetCount(int* count) { return *count = DEVICES, CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice* device, int number) {
    return *device = number, number < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int len, CUdevice) {
    return snprintf(name, len, "emulated device"), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    return *context = &contexts[device], CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) { return allocate(address, bytes, true); }
CUresult cuMemFree(CUdeviceptr address) { return release(address, true); }
CUresult cuMemFreeHost(void* address) { return release(CUdeviceptr(address), false); }

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
    return allocate((CUdeviceptr*)address, bytes, false);
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
    ENTER;
    return *stream = new CUstream_st{current}, CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    ENTER;
    return enqueue(stream, [recorded = *event] { recorded.wait(); });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
    ENTER;
    return *event = new CUevent_st{current}, CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER;
    if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
    return event->stream = stream, event->position = stream->queued(), CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    ENTER;
    return event->stream && event->stream->finished < event->position ? CUDA_ERROR_NOT_READY
                                                                      : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER;
    return event->wait(), outcome();
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER;
    if (!is_allocated(to, bytes) || !is_allocated(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, [=] { memcpy((void*)to, (void*)from, bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    ENTER;
    if (!is_allocated(to, bytes)) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, [=] { memset((void*)to, value, bytes); });
}

// A module is its PTX, which is only searched for the names of kernels.
CUresult cuModuleLoadData(CUmodule* module, const void* ptx) {
    ENTER;
    return *module = CUmodule(ptx), CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    ENTER;
    bool in_ptx = strstr((const char*)module, (".entry " + std::string(name) + "(").c_str());
    if (!in_ptx || !kernels.count(name)) return CUDA_ERROR_NOT_FOUND;
    return *function = CUfunction(&kernels[name]), CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads,
                        unsigned, unsigned, unsigned, CUstream stream, void**, void** extra) {
    ENTER;
    bool packed = extra && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER &&
                  extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE && extra[4] == CU_LAUNCH_PARAM_END;
    if (!packed || blocks == 0 || threads % Warp::LANES || threads > 1024)
        return CUDA_ERROR_INVALID_VALUE;
    auto kernel = (const Kernel*)function;
    auto call = kernel->bind((const char*)extra[1], *(size_t*)extra[3]);
    if (!call) return CUDA_ERROR_INVALID_VALUE;
    // Fewer blocks are quicker here, and make even small tests go round the kernels' loops.
    return enqueue(stream, [=] { kernel->run(call, std::min(blocks, 2u), threads); });
}

// cuBLAS. A handle is the place of its stream, and matrices are column-major.
extern "C" {

constexpr int BLAS_NOT_INITIALIZED = 1, BLAS_INVALID_VALUE = 7, BLAS_EXECUTION_FAILED = 13;

// Like ENTER, with the statuses of cuBLAS.
#define ENTER_BLAS                                                                                 \
    std::lock_guard guard(lock);                                                                   \
    if (!current) return BLAS_NOT_INITIALIZED;                                                     \
    if (trapped) return BLAS_EXECUTION_FAILED

int cublasCreate_v2(CUstream** handle) {
    ENTER_BLAS;
    return *handle = new CUstream(), 0;
}

int cublasSetStream_v2(CUstream* handle, CUstream stream) { return *handle = stream, 0; }

int cublasSgemmStridedBatched(CUstream* handle, int trans_a, int trans_b, int m, int n, int k,
                              const float* alpha, const float* a, int lda, long long stride_a,
                              const float* b, int ldb, long long stride_b, const float* beta,
                              float* c, int ldc, long long stride_c, int batches) {
    ENTER_BLAS;
    if (std::min({m, n, k, batches}) < 0 || lda < std::max(1, trans_a ? k : m) ||
        ldb < std::max(1, trans_b ? n : k) || ldc < std::max(1, m))
        return BLAS_INVALID_VALUE;
    CUresult queued = enqueue(*handle, [=, alpha = *alpha, beta = *beta] {
        std::vector<float> left(size_t(m) * k), sums(m);
        for (Index batch = 0; batch < batches; batch++) {
            for (Index p = 0; p < k; p++)
                for (Index i = 0; i < m; i++)
                    left[p * m + i] = a[batch * stride_a + (trans_a ? i * lda + p : p * lda + i)];
            for (Index j = 0; j < n; j++) {
                std::fill(sums.begin(), sums.end(), 0);
                for (Index p = 0; p < k; p++) {
                    float right = b[batch * stride_b + (trans_b ? p * ldb + j : j * ldb + p)];
                    for (Index i = 0; i < m; i++) sums[i] += left[p * m + i] * right;
                }
                float* column = c + batch * stride_c + j * ldc;
                for (Index i = 0; i < m; i++)
                    column[i] = alpha * sums[i] + (beta == 0 ? 0 : beta * column[i]);
            }
        }
    });
    return queued == CUDA_SUCCESS ? 0 : BLAS_EXECUTION_FAILED;
}
}
