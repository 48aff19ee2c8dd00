// A stand-in for the convolutions of cuDNN 9, with the declarations of cudnn.h.
//
// Whatever the order in memory, descriptors list the samples, the channels and then the two or
// three spatial axes.

#include <cudnn.h>

#include <array>

#include "state.h"

struct cudnnContext {
    CUstream stream;
};

struct cudnnTensorStruct {
    // A missing depth is 1.
    std::array<long, 5> size, stride;

    long len() const { return size[0] * size[1] * size[2] * size[3] * size[4]; }
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
    std::array<long, 3> pad, stride, dilation;
    int groups = 1;
    cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

constexpr cudnnStatus_t OK = CUDNN_STATUS_SUCCESS, BAD = CUDNN_STATUS_BAD_PARAM;

// The heuristics first offer an algorithm that is not supported, and then this one.
constexpr int SUPPORTED = 1;
constexpr size_t WORKSPACE_BYTES = 4096;

struct Problem {
    cudnnTensorStruct x, w, y;
    cudnnConvolutionStruct how;

    bool is_valid() const {
        bool fits = x.size[0] == y.size[0] && x.size[1] == w.size[1] * how.groups &&
                    y.size[1] == w.size[0] && w.size[0] % how.groups == 0;
        for (int axis = 0; axis < 3; axis++) {
            long span = (w.size[2 + axis] - 1) * how.dilation[axis] + 1;
            long room = x.size[2 + axis] + 2 * how.pad[axis] - span;
            fits &= room >= 0 && y.size[2 + axis] == 1 + room / how.stride[axis];
        }
        return fits;
    }

    // Calls `visit` with the positions in x, w and y of every term.
    template <class Visit> void for_terms(Visit visit) const {
        long taps = w.size[2] * w.size[3] * w.size[4], pixels = y.size[2] * y.size[3] * y.size[4];
        for (long term = 0; term < pixels * taps; term++) {
            long pixel = term / taps, tap = term % taps, in_x = 0, in_w = 0, in_y = 0;
            bool is_inside = true;
            for (int axis = 4; axis >= 2; pixel /= y.size[axis], tap /= w.size[axis], axis--) {
                long output = pixel % y.size[axis], step = tap % w.size[axis];
                long input = output * how.stride[axis - 2] + step * how.dilation[axis - 2] -
                             how.pad[axis - 2];
                is_inside &= 0 <= input && input < x.size[axis];
                in_x += input * x.stride[axis], in_w += step * w.stride[axis];
                in_y += output * y.stride[axis];
            }
            for (long n = 0; is_inside && n < x.size[0]; n++)
                for (long k = 0; k < w.size[0]; k++) {
                    long first = k / (w.size[0] / how.groups) * w.size[1];
                    for (long c = 0; c < w.size[1]; c++)
                        visit(std::array{in_x + n * x.stride[0] + (first + c) * x.stride[1],
                                         in_w + k * w.stride[0] + c * w.stride[1],
                                         in_y + n * y.stride[0] + k * y.stride[1]});
                }
        }
    }

    // It declines windows that are dilated in depth, so that tests see what happens then.
    template <class Choice> cudnnStatus_t suggest(int most, int* count, Choice* choices) const {
        if (!is_valid() || most < 2) return BAD;
        for (int algorithm : {0, SUPPORTED}) {
            Choice& choice = choices[algorithm] = {decltype(choices->algo)(algorithm)};
            bool is_supported = algorithm == SUPPORTED && how.dilation[0] == 1;
            choice.status = is_supported ? OK : CUDNN_STATUS_NOT_SUPPORTED;
            choice.determinism = CUDNN_DETERMINISTIC, choice.mathType = how.math;
        }
        return *count = 2, OK;
    }

    cudnnStatus_t workspace(int algorithm, size_t* bytes) const {
        return *bytes = WORKSPACE_BYTES, is_valid() && algorithm == SUPPORTED ? OK : BAD;
    }

    // Computes the array at `result` among x, w and y from the other two.
    cudnnStatus_t run(cudnnHandle_t handle, std::array<const void*, 3> arrays, int result,
                      int algorithm, void* workspace, size_t bytes, const void* alpha,
                      const void* beta) const {
        std::lock_guard guard(lock);
        std::array lens{x.len(), w.len(), y.len()};
        bool fits = is_valid() && algorithm == SUPPORTED && bytes >= WORKSPACE_BYTES &&
                    allocation_of(size_t(workspace), bytes) && *(const float*)alpha == 1 &&
                    *(const float*)beta == 0;
        for (int i = 0; i < 3; i++) fits &= bool(allocation_of(size_t(arrays[i]), 4 * lens[i]));
        if (!fits) return BAD;
        auto compute = [=, problem = *this] {
            std::vector<double> sums(lens[result]);
            auto read = [&](int array, long at) {
                return operand(((const float*)arrays[array])[at],
                               problem.how.math != CUDNN_FMA_MATH);
            };
            int a = (result + 1) % 3, b = (result + 2) % 3;
            problem.for_terms(
                [&](auto at) { sums[at[result]] += read(a, at[a]) * read(b, at[b]); });
            std::copy(sums.begin(), sums.end(), (float*)arrays[result]);
        };
        bool is_queued = !trapped && enqueue(handle->stream, compute) == CUDA_SUCCESS;
        return is_queued ? OK : CUDNN_STATUS_EXECUTION_FAILED;
    }
};

// Copies `count` numbers, with `missing` at `gap` if they are one too few.
template <size_t N> std::array<long, N> padded(const int* given, int count, int gap, long missing) {
    std::array<long, N> all;
    for (int i = 0; i < int(N); i++) all[i] = count < int(N) && i == gap ? missing : *given++;
    return all;
}

} // namespace

size_t cudnnGetCudartVersion() { return 12000; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
    return status == BAD ? "CUDNN_STATUS_BAD_PARAM" : "an error";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
    return current() ? (*handle = new cudnnContext{}, OK) : CUDNN_STATUS_NOT_INITIALIZED;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    return handle->stream = stream, OK;
}

#define DESCRIPTOR(Kind)                                                                           \
    cudnnStatus_t cudnnCreate##Kind##Descriptor(cudnn##Kind##Struct** made) {                      \
        return *made = new cudnn##Kind##Struct{}, OK;                                              \
    }                                                                                              \
    cudnnStatus_t cudnnDestroy##Kind##Descriptor(cudnn##Kind##Struct* made) {                      \
        return delete made, OK;                                                                    \
    }

DESCRIPTOR(Tensor)
DESCRIPTOR(Filter)
DESCRIPTOR(Convolution)

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int sizes[], const int strides[]) {
    if (type != CUDNN_DATA_FLOAT || rank < 4 || rank > 5) return BAD;
    *tensor = {padded<5>(sizes, rank, 2, 1), padded<5>(strides, rank, 2, 0)};
    return tensor->len() > 0 ? OK : BAD;
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int sizes[]) {
    if (type != CUDNN_DATA_FLOAT || rank < 4 || rank > 5) return BAD;
    filter->size = padded<5>(sizes, rank, 2, 1);
    long stride = 1;
    for (int axis :
         format == CUDNN_TENSOR_NHWC ? std::array{1, 4, 3, 2, 0} : std::array{4, 3, 2, 1, 0})
        filter->stride[axis] = stride, stride *= filter->size[axis];
    return filter->len() > 0 ? OK : BAD;
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t how, int rank,
                                              const int pads[], const int strides[],
                                              const int dilations[], cudnnConvolutionMode_t mode,
                                              cudnnDataType_t type) {
    if (type != CUDNN_DATA_FLOAT || mode != CUDNN_CROSS_CORRELATION || rank < 2 || rank > 3)
        return BAD;
    how->pad = padded<3>(pads, rank, 0, 0);
    how->stride = padded<3>(strides, rank, 0, 1);
    how->dilation = padded<3>(dilations, rank, 0, 1);
    return OK;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t how, int groups) {
    return how->groups = groups, groups > 0 ? OK : BAD;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t how, cudnnMathType_t math) {
    return how->math = math, OK;
}

// The three calls of one pass, which takes the arrays `a` and `b` and gives `c`, the `result`-th of
// x, w and y. A definition that differed from NVIDIA's declaration would not be exported as C.
#define PASS(Name, Short, A, a, B, b, C, c, result)                                                \
    cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                         \
        cudnnHandle_t, cudnn##A##Struct* a, cudnn##B##Struct* b, cudnnConvolutionStruct* how,      \
        cudnn##C##Struct* c, int most, int* count, cudnnConvolution##Short##AlgoPerf_t* choices) { \
        return Problem{*x, *w, *y, *how}.suggest(most, count, choices);                            \
    }                                                                                              \
    cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                        \
        cudnnHandle_t, cudnn##A##Struct* a, cudnn##B##Struct* b, cudnnConvolutionStruct* how,      \
        cudnn##C##Struct* c, cudnnConvolution##Short##Algo_t algorithm, size_t* bytes) {           \
        return Problem{*x, *w, *y, *how}.workspace(algorithm, bytes);                              \
    }                                                                                              \
    cudnnStatus_t cudnnConvolution##Name(                                                          \
        cudnnHandle_t handle, const void* alpha, cudnn##A##Struct* a, const void* a##_data,        \
        cudnn##B##Struct* b, const void* b##_data, cudnnConvolutionStruct* how,                    \
        cudnnConvolution##Short##Algo_t algorithm, void* workspace, size_t bytes,                  \
        const void* beta, cudnn##C##Struct* c, void* c##_data) {                                   \
        return Problem{*x, *w, *y, *how}.run(handle, {x_data, w_data, y_data}, result, algorithm,  \
                                             workspace, bytes, alpha, beta);                       \
    }

PASS(Forward, Fwd, Tensor, x, Filter, w, Tensor, y, 2)
PASS(BackwardData, BwdData, Filter, w, Tensor, y, Tensor, x, 0)
PASS(BackwardFilter, BwdFilter, Tensor, x, Tensor, y, Filter, w, 1)
