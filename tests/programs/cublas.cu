// Small whole numbers make every product exact. cublas.txt is what NVIDIA's cuBLAS printed on an H200.
#include <cublas_v2.h>
#include <cuda_fp16.h>
#include <stdio.h>

#include <vector>

const int M = 5, N = 3, K = 4, LD = 8, STEP = 64, SIZE = 2 * STEP;
const auto PLAIN = CUBLAS_OP_N, FLIPPED = CUBLAS_OP_T;

template <class T> T *filled(int seed) {
    std::vector<T> h(SIZE);
    for (int i = 0; i < SIZE; i++) h[i] = T(float((i * seed + i / 5) % 7 - 3));
    T *d;
    cudaMalloc(&d, SIZE * sizeof(T));
    cublasSetVector(SIZE, sizeof(T), h.data(), 1, d, 1);
    return d;
}

template <class T> void show(const char *name, cublasStatus_t status, T *d) {
    std::vector<T> h(SIZE);
    cudaMemcpy(h.data(), d, SIZE * sizeof(T), cudaMemcpyDeviceToHost);
    double digest = 0;
    for (int i = 0; i < SIZE; i++) digest += (i * i + 1.0) * float(h[i]);
    printf("%s: status %d, digest %.0f\n", name, status, digest);
    cudaFree(d);
}
#define CASE(T, call) { T *c = filled<T>(5); show(#call, call, c); }

template <class T> T **both(T *first) {
    T *h[] = {first + STEP, first}, **d;
    cudaMalloc(&d, sizeof h);
    cudaMemcpy(d, h, sizeof h, cudaMemcpyHostToDevice);
    return d;
}

int main() {
    cublasHandle_t h;
    cublasCreate(&h);
    float *a = filled<float>(2), *b = filled<float>(3), zero = 0, one = 1, two = 2, dot;
    double *da = filled<double>(2), *db = filled<double>(3), three = 3;
    half *ha = filled<half>(2), *hb = filled<half>(3), half_one = 1.f, half_zero = 0.f;
    CASE(float, cublasSgemm(h, PLAIN, PLAIN, M, N, K, &one, a, LD, b, LD, &zero, c, LD));
    CASE(float, cublasSgemm(h, FLIPPED, PLAIN, M, N, K, &two, a, K, b, LD, &one, c, M));
    CASE(float, cublasSgemm(h, PLAIN, FLIPPED, M, N, 0, &two, a, LD, b, LD, &two, c, LD));
    CASE(float, cublasSgemm(h, PLAIN, PLAIN, M, N, K, &one, a, M - 1, b, LD, &zero, c, LD));
    CASE(double, cublasDgemm(h, FLIPPED, FLIPPED, M, N, K, &three, da, LD, db, N, &three, c, LD));
    CASE(half, cublasHgemm(h, PLAIN, PLAIN, M, N, K, &half_one, ha, LD, hb, LD, &half_zero, c, LD));
    CASE(float, cublasSgemmStridedBatched(h, PLAIN, FLIPPED, M, N, K, &one, a, LD, STEP, b, LD, 0, &two, c, LD, STEP, 2));
    CASE(float, cublasSgemmBatched(h, PLAIN, PLAIN, M, N, K, &one, both(a), LD, both(b), LD, &one, both(c), LD, 2));
    CASE(float, cublasGemmEx(h, PLAIN, PLAIN, M, N, K, &two, ha, CUDA_R_16F, LD, hb, CUDA_R_16F, LD, &one, c, CUDA_R_32F, LD, CUDA_R_32F, CUBLAS_GEMM_DEFAULT));
    CASE(float, cublasGemmStridedBatchedEx(h, PLAIN, PLAIN, M, N, K, &one, a, CUDA_R_32F, LD, STEP, b, CUDA_R_32F, LD, STEP, &zero, c, CUDA_R_32F, LD, STEP, 2, CUBLAS_COMPUTE_32F_FAST_TF32, CUBLAS_GEMM_DEFAULT));
    CASE(float, cublasSgemv(h, PLAIN, M, K, &two, a, LD, b, 2, &one, c, 3));
    CASE(double, cublasDgemv(h, FLIPPED, M, K, &three, da, LD, db, 1, &three, c, 1));
    CASE(float, cublasSaxpy(h, 20, &two, a, -2, c, 3));
    CASE(double, cublasDscal(h, 20, &three, c, 2));
    cublasSdot(h, 30, a, 1, b, 2, &dot);
    printf("dot %g\n", dot);
    float corner[2][3];
    cublasGetMatrix(3, 2, sizeof(float), a, LD, corner, 3);
    printf("corner %g %g\n", corner[0][2], corner[1][1]);
    cublasSetPointerMode(h, CUBLAS_POINTER_MODE_DEVICE);
    CASE(float, cublasSdot(h, 30, a, 1, b, 1, c + 1));
    CASE(float, cublasSaxpy(h, 20, b + 2, a, 1, c, 1));
    cublasDestroy(h);
    cudaDeviceReset();
}
