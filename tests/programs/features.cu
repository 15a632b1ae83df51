// Textures, a grid's barrier and a function pointer, each held to plain arithmetic by an assertion.
#include <assert.h>
#include <cooperative_groups.h>

__global__ void sample(cudaTextureObject_t image, cudaTextureObject_t line, float *out) {
    out[0] = tex2D<float>(image, 1.0f, 1.5f);
    out[1] = tex1Dfetch<float>(line, 2);
}
__global__ void paint(cudaSurfaceObject_t canvas) { surf2Dwrite(9.f, canvas, 4 * threadIdx.x, 0); }

__global__ void rotate(float *x) {
    float next = x[(blockIdx.x + 1) % gridDim.x];
    cooperative_groups::this_grid().sync();
    x[blockIdx.x] = next;
}

typedef float (*Change)(float);
__device__ float halve(float x) { return x / 2; }
__device__ Change chosen = halve;
template <class T> __global__ void apply(Change change, T *x) { *x = change(*x); }

int main() {
    float h[2][2] = {{1, 2}, {3, 5}}, *x;
    cudaMallocManaged(&x, sizeof h);
    cudaMemcpy(x, h, sizeof h, cudaMemcpyDefault);

    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaResourceDesc array = {cudaResourceTypeArray}, linear = {cudaResourceTypeLinear};
    cudaMallocArray(&array.res.array.array, &format, 2, 2, cudaArraySurfaceLoadStore);
    cudaMemcpy2DToArray(array.res.array.array, 0, 0, h, 8, 8, 2, cudaMemcpyHostToDevice);
    linear.res.linear = {x, format, sizeof h};
    cudaTextureDesc plain = {}, smooth = {};
    smooth.filterMode = cudaFilterModeLinear;
    cudaTextureObject_t image, line;
    cudaSurfaceObject_t canvas;
    cudaCreateTextureObject(&image, &array, &smooth, nullptr);
    cudaCreateTextureObject(&line, &linear, &plain, nullptr);
    cudaCreateSurfaceObject(&canvas, &array);
    sample<<<1, 1>>>(image, line, x);
    paint<<<1, 2>>>(canvas);
    cudaMemcpy2DFromArray(h, 8, array.res.array.array, 0, 0, 8, 2, cudaMemcpyDeviceToHost);
    assert(x[0] == 4 && x[1] == 3 && h[0][1] == 9 && h[1][1] == 5);

    void *arguments[] = {&x};
    cudaLaunchCooperativeKernel((void *)rotate, 4, 1, arguments);
    Change change;
    cudaMemcpyFromSymbol(&change, chosen, sizeof change);
    apply<<<1, 1>>>(change, x);
    cudaDeviceSynchronize();
    assert(x[0] == 1.5f && x[2] == 5 && x[3] == 4);
}
