// A stand-in for cuBLAS, with the declarations of cublas_v2.h. Matrices are column-major.

#include <cublas_v2.h>

#include <algorithm>

#include "state.h"

struct cublasContext {
    CUcontext context;
    CUstream stream;
    bool is_tf32, has_workspace;
};

const char* cublasGetStatusName(cublasStatus_t status) {
    return status == CUBLAS_STATUS_INVALID_VALUE ? "CUBLAS_STATUS_INVALID_VALUE" : "an error";
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
    if (!current()) return CUBLAS_STATUS_NOT_INITIALIZED;
    return *handle = new cublasContext{current()}, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    return handle->stream = stream, handle->has_workspace = false, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    return handle->is_tf32 = mode == CUBLAS_TF32_TENSOR_OP_MATH, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
    std::lock_guard guard(lock);
    handle->has_workspace = size_t(workspace) % 256 == 0 && allocation_of(size_t(workspace), bytes);
    return handle->has_workspace ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t trans_a,
                                         cublasOperation_t trans_b, int m, int n, int k,
                                         const float* alpha, const float* a, int lda,
                                         long long stride_a, const float* b, int ldb,
                                         long long stride_b, const float* beta, float* c, int ldc,
                                         long long stride_c, int batches) {
    std::lock_guard guard(lock);
    if (handle->context != current()) return CUBLAS_STATUS_NOT_INITIALIZED;
    if (std::min({m, n, k, batches}) < 0 || lda < std::max(1, trans_a ? k : m) ||
        ldb < std::max(1, trans_b ? n : k) || ldc < std::max(1, m))
        return CUBLAS_STATUS_INVALID_VALUE;
    // Before 12.2, cuBLAS would keep a new workspace for each graph.
    bool leaks = handle->stream && handle->stream->capture && !handle->has_workspace;
    if (trapped || leaks) return CUBLAS_STATUS_EXECUTION_FAILED;

    auto multiply = [=, alpha = *alpha, beta = *beta, is_tf32 = handle->is_tf32] {
        std::vector<float> left(size_t(m) * k), sums(m);
        for (long batch = 0; batch < batches; batch++) {
            const float *own_a = a + batch * stride_a, *own_b = b + batch * stride_b;
            for (long p = 0; p < k; p++)
                for (long i = 0; i < m; i++)
                    left[p * m + i] = operand(own_a[trans_a ? i * lda + p : p * lda + i], is_tf32);
            for (long j = 0; j < n; j++) {
                std::fill(sums.begin(), sums.end(), 0);
                for (long p = 0; p < k; p++) {
                    float right = operand(own_b[trans_b ? p * ldb + j : j * ldb + p], is_tf32);
                    for (long i = 0; i < m; i++) sums[i] += left[p * m + i] * right;
                }
                float* column = c + batch * stride_c + j * ldc;
                for (long i = 0; i < m; i++)
                    column[i] = alpha * sums[i] + (beta == 0 ? 0 : beta * column[i]);
            }
        }
    };
    bool is_queued = enqueue(handle->stream, multiply) == CUDA_SUCCESS;
    return is_queued ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
