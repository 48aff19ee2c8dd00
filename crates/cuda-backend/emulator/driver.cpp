// A stand-in for the driver of CUDA 12.0, for tests on machines without a GPU.
//
// It has two devices, whose memory is the host's. Queued work runs only when something waits for
// it, so code that forgets to wait reads stale data. The declarations are NVIDIA's own, from
// cuda.h.

#include <algorithm>

#include "device.h"
#include "state.h"

#include "../kernels/all.cu"

struct CUevent_st {
    CUcontext context;
    CUstream stream = nullptr;
    size_t position = 0;

    void wait() const {
        if (stream) stream->run_until(position);
    }
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

constexpr int DEVICES = 2;
constexpr size_t DEVICE_BYTES = size_t(2) << 30;

CUctx_st contexts[DEVICES];
size_t device_bytes;

// Starts every call that needs a context. As on a GPU, a failed kernel fails all that follow.
#define ENTER                                                                                      \
    std::lock_guard guard(lock);                                                                   \
    if (!current()) return CUDA_ERROR_INVALID_CONTEXT;                                             \
    if (trapped) return CUDA_ERROR_LAUNCH_FAILED

CUresult outcome() { return trapped ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS; }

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
        NAME(CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    default: return *name = nullptr, CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuDriverGetVersion(int* version) { return *version = 12000, CUDA_SUCCESS; }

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

CUresult cuCtxGetCurrent(CUcontext* context) { return *context = current(), CUDA_SUCCESS; }

CUresult cuCtxPushCurrent(CUcontext context) {
    if (context_depth == std::size(context_stack)) return CUDA_ERROR_INVALID_CONTEXT;
    return context_stack[context_depth++] = context, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
    if (!current()) return CUDA_ERROR_INVALID_CONTEXT;
    return *context = context_stack[--context_depth], CUDA_SUCCESS;
}

// The one attribute that it knows is the type of memory, which is 0 for ordinary memory.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
    ENTER;
    if (count != 1 || *attributes != CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        return CUDA_ERROR_INVALID_VALUE;
    const Allocation* found = allocation_of(address, 1);
    *(unsigned*)*values = !found ? 0 : found->on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) { return allocate(address, bytes, true); }
CUresult cuMemFree(CUdeviceptr address) { return release(address, true); }
CUresult cuMemFreeHost(void* address) { return release(CUdeviceptr(address), false); }

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
    return allocate((CUdeviceptr*)address, bytes, false);
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
    ENTER;
    return *stream = new CUstream_st{current()}, CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    ENTER;
    if (stream->capture) return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    return enqueue(stream, [recorded = *event] { recorded.wait(); });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
    ENTER;
    return *event = new CUevent_st{current()}, CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER;
    if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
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
    if (!allocation_of(to, bytes) || !allocation_of(from, bytes)) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, [=] { memcpy((void*)to, (void*)from, bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    ENTER;
    if (!allocation_of(to, bytes)) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, [=] { memset((void*)to, value, bytes); });
}

// A module is its PTX, which is only searched for its version and the names of kernels.
CUresult cuModuleLoadData(CUmodule* module, const void* ptx) {
    ENTER;
    if (!strstr((const char*)ptx, "\n.version 8.0\n")) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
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

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER;
    // The other modes forbid calls that this emulator would let through.
    if (stream->capture || mode != CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
    return stream->capture = new CUgraph_st, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    ENTER;
    *graph = std::exchange(stream->capture, nullptr);
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    ENTER;
    return *executable = new CUgraphExec_st{*graph}, CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    ENTER;
    return enqueue(stream, [steps = executable->steps] {
        for (auto& step : steps) step();
    });
}

CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return delete executable, CUDA_SUCCESS; }
