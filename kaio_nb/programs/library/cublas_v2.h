// The part of cuBLAS that calls/cublas.py has. The numbers are those of NVIDIA's header.

#ifndef CUBLAS_API_H_
#define CUBLAS_API_H_

#include <cuda_runtime_api.h>
#include <library_types.h>
#ifdef KAIO_EMULATED
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#else
struct __half;
#endif

typedef struct cublasContext *cublasHandle_t;
typedef cudaDataType cublasDataType_t;
enum cublasStatus_t {
    CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7, CUBLAS_STATUS_ARCH_MISMATCH, CUBLAS_STATUS_MAPPING_ERROR = 11,
    CUBLAS_STATUS_EXECUTION_FAILED = 13, CUBLAS_STATUS_INTERNAL_ERROR, CUBLAS_STATUS_NOT_SUPPORTED,
    CUBLAS_STATUS_LICENSE_ERROR,
};
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasPointerMode_t { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };
enum cublasMath_t {
    CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH,
};
enum cublasGemmAlgo_t {
    CUBLAS_GEMM_DFALT = -1, CUBLAS_GEMM_DEFAULT = -1,
    CUBLAS_GEMM_DFALT_TENSOR_OP = 99, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
};
enum cublasComputeType_t {
    CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_16F_PEDANTIC, CUBLAS_COMPUTE_32F = 68,
    CUBLAS_COMPUTE_32F_PEDANTIC, CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_64F_PEDANTIC, CUBLAS_COMPUTE_32I,
    CUBLAS_COMPUTE_32I_PEDANTIC, CUBLAS_COMPUTE_32F_FAST_16F, CUBLAS_COMPUTE_32F_FAST_16BF,
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
};

#define KAIO_SHAPE cublasHandle_t h, cublasOperation_t ta, cublasOperation_t tb, int m, int n, int k
#define KAIO_PRODUCTS(X, T) \
    cublasStatus_t cublas##X##gemm(KAIO_SHAPE, const T *, const T *, int, const T *, int, \
                                   const T *, T *, int); \
    cublasStatus_t cublas##X##gemmBatched(KAIO_SHAPE, const T *, const T *const[], int, \
                                          const T *const[], int, const T *, T *const[], int, int); \
    cublasStatus_t cublas##X##gemmStridedBatched(KAIO_SHAPE, const T *, const T *, int, long long, \
                                                 const T *, int, long long, const T *, T *, int, \
                                                 long long, int);
#define KAIO_VECTORS(X, T) \
    cublasStatus_t cublas##X##gemv(cublasHandle_t, cublasOperation_t, int, int, const T *, \
                                   const T *, int, const T *, int, const T *, T *, int); \
    cublasStatus_t cublas##X##axpy(cublasHandle_t, int, const T *, const T *, int, T *, int); \
    cublasStatus_t cublas##X##scal(cublasHandle_t, int, const T *, T *, int); \
    cublasStatus_t cublas##X##dot(cublasHandle_t, int, const T *, int, const T *, int, T *);
#define KAIO_EX(Compute) \
    cublasGemmEx(KAIO_SHAPE, const void *alpha, const void *a, cudaDataType a_type, int lda, \
                 const void *b, cudaDataType b_type, int ldb, const void *beta, void *c, \
                 cudaDataType c_type, int ldc, Compute compute, cublasGemmAlgo_t algorithm)
#define KAIO_BATCHED_EX(Compute) \
    cublasGemmBatchedEx(KAIO_SHAPE, const void *alpha, const void *const a[], cudaDataType a_type, \
                        int lda, const void *const b[], cudaDataType b_type, int ldb, \
                        const void *beta, void *const c[], cudaDataType c_type, int ldc, int count, \
                        Compute compute, cublasGemmAlgo_t algorithm)
#define KAIO_STRIDED_EX(Compute) \
    cublasGemmStridedBatchedEx(KAIO_SHAPE, const void *alpha, const void *a, cudaDataType a_type, \
                               int lda, long long a_step, const void *b, cudaDataType b_type, \
                               int ldb, long long b_step, const void *beta, void *c, \
                               cudaDataType c_type, int ldc, long long c_step, int count, \
                               Compute compute, cublasGemmAlgo_t algorithm)

extern "C" {
cublasStatus_t cublasCreate(cublasHandle_t *);
cublasStatus_t cublasDestroy(cublasHandle_t);
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t);
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t);
cublasStatus_t cublasSetPointerMode(cublasHandle_t, cublasPointerMode_t);
cublasStatus_t cublasSetVector(int, int, const void *, int, void *, int);
cublasStatus_t cublasGetVector(int, int, const void *, int, void *, int);
cublasStatus_t cublasSetMatrix(int, int, int, const void *, int, void *, int);
cublasStatus_t cublasGetMatrix(int, int, int, const void *, int, void *, int);
KAIO_PRODUCTS(H, __half) KAIO_PRODUCTS(S, float) KAIO_PRODUCTS(D, double)
KAIO_VECTORS(S, float) KAIO_VECTORS(D, double)
cublasStatus_t KAIO_EX(cublasComputeType_t);
cublasStatus_t KAIO_BATCHED_EX(cublasComputeType_t);
cublasStatus_t KAIO_STRIDED_EX(cublasComputeType_t);
}

#ifdef KAIO_EMULATED
// Before cuBLAS 11, the type to compute in was given as a data type.
inline cublasComputeType_t kaioComputeType(cudaDataType type) {
    return type == CUDA_R_16F ? CUBLAS_COMPUTE_16F : type == CUDA_R_64F ? CUBLAS_COMPUTE_64F
         : type == CUDA_R_32I ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F;
}
inline cublasStatus_t KAIO_EX(cudaDataType) {
    return cublasGemmEx(h, ta, tb, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type,
                        ldc, kaioComputeType(compute), algorithm);
}
inline cublasStatus_t KAIO_BATCHED_EX(cudaDataType) {
    return cublasGemmBatchedEx(h, ta, tb, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c,
                               c_type, ldc, count, kaioComputeType(compute), algorithm);
}
inline cublasStatus_t KAIO_STRIDED_EX(cudaDataType) {
    return cublasGemmStridedBatchedEx(h, ta, tb, m, n, k, alpha, a, a_type, lda, a_step, b, b_type,
                                      ldb, b_step, beta, c, c_type, ldc, c_step, count,
                                      kaioComputeType(compute), algorithm);
}

inline const char *cublasGetStatusName(cublasStatus_t status) {
#define KAIO_NAME(name) status == CUBLAS_STATUS_##name ? "CUBLAS_STATUS_" #name :
    return KAIO_NAME(SUCCESS) KAIO_NAME(NOT_INITIALIZED) KAIO_NAME(INVALID_VALUE)
        KAIO_NAME(MAPPING_ERROR) KAIO_NAME(NOT_SUPPORTED) "CUBLAS_STATUS_EXECUTION_FAILED";
}
inline const char *cublasGetStatusString(cublasStatus_t status) { return cublasGetStatusName(status); }
#endif

#endif
