// Each scenario prints what the runtime answers. calls.txt is what NVIDIA's printed on an H200.
#include <assert.h>
#include <cuda_profiler_api.h>
#include <nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <thread>

#define SHOW(call) printf("%s: %s\n", #call, cudaGetErrorName(call))
#define TRY(call) (SHOW(call), cudaGetLastError())
#define LAST(...) (__VA_ARGS__, printf("%s: %s\n", #__VA_ARGS__, cudaGetErrorName(cudaGetLastError())))
const auto H2D = cudaMemcpyHostToDevice, D2H = cudaMemcpyDeviceToHost, D2D = cudaMemcpyDeviceToDevice;

__constant__ int weights[4];
__device__ int counter = 5;
__managed__ int shared_total = 7;

__global__ void add(int *x, int k) { x[blockIdx.x * blockDim.x + threadIdx.x] += k; }
__global__ void poke(int *x, long long at) { x[at] = 1; }
__global__ void refuse(int x) { assert(x > 0); }
__global__ void speak(int x) { printf("kernel %d\n", x); }
__global__ void weigh(int *x) { x[threadIdx.x] = weights[threadIdx.x] + counter; }
__global__ void bump() { counter += 1, shared_total += 1; }
__global__ void __launch_bounds__(64) bounded() {}
__global__ void dynamic(int *x, int last) {
    extern __shared__ int s[];
    s[last] = 3;
    *x = s[last];
}

int *ints(int n) {
    int *d;
    cudaMalloc(&d, n * sizeof(int));
    cudaMemset(d, 0, n * sizeof(int));
    return d;
}

void print(const int *d, int n) {
    int h[64];
    cudaMemcpy(h, d, n * sizeof(int), cudaMemcpyDefault);
    for (int i = 0; i < n; i++) printf("%d%c", h[i], i < n - 1 ? ' ' : '\n');
}

void errors() {
    SHOW(cudaSetDevice(99));
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaPeekAtLastError());
    std::thread([] { SHOW(cudaGetLastError()); }).join();
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());
    for (int code : {0, 1, 2, 9, 13, 17, 21, 101, 400, 600, 700, 710, 716, 720})
        printf("%s\n", cudaGetErrorString((cudaError_t)code));
    int value;
    cudaDeviceProp p;
    TRY(cudaGetDeviceProperties(&p, 99));
    TRY(cudaGetDeviceProperties(&p, 0));
    printf("%d %d %d %d %zu %zu %d %d\n", p.warpSize, p.maxThreadsPerBlock, p.maxThreadsDim[2],
           p.maxGridSize[1], p.sharedMemPerBlock, p.totalConstMem, p.deviceOverlap, p.clockRate > 0);
    TRY(cudaDeviceGetAttribute(&value, cudaDevAttrWarpSize, 99));
    TRY(cudaDeviceGetAttribute(&value, (cudaDeviceAttr)9999, 0));
    TRY(cudaGetDeviceCount(nullptr));
    TRY(cudaProfilerStart());
    TRY(cudaProfilerStop());
    nvtxRangePushA("a range");
    nvtxRangePop();
}

void memory() {
    int *d = (int *)1, *pinned, *managed, h[4];
    TRY(cudaMalloc(&d, 0));
    printf("%p\n", d);
    TRY(cudaMalloc(&d, 1ull << 45));
    TRY(cudaMalloc(&d, (size_t)-4));
    TRY(cudaMalloc((void **)nullptr, 4));
    TRY(cudaMallocManaged(&managed, 0));
    TRY(cudaMallocHost(&pinned, 0));
    cudaMalloc(&d, 16), cudaMallocHost(&pinned, 16), cudaMallocManaged(&managed, 16);
    printf("%d\n", (int)((size_t)d % 256));
    for (int *p : {d, pinned, managed, h}) {
        cudaPointerAttributes a;
        TRY(cudaPointerGetAttributes(&a, p));
        printf("%d %d %d\n", a.type, a.devicePointer == p, a.hostPointer == p);
    }
    TRY(cudaMemPrefetchAsync(managed, 16, 0));
    TRY(cudaMemPrefetchAsync(managed, 16, cudaCpuDeviceId, 0));
    TRY(cudaMemPrefetchAsync(d, 16, 0));
    TRY(cudaMemAdvise(managed, 16, cudaMemAdviseSetReadMostly, 0));
    TRY(cudaMemAdvise(d, 16, cudaMemAdviseSetReadMostly, 0));
    int *mapped;
    TRY(cudaHostGetDevicePointer(&mapped, pinned, 0));
    TRY(cudaHostGetDevicePointer(&mapped, h, 0));
    TRY(cudaFree(nullptr));
    TRY(cudaFreeHost(nullptr));
    TRY(cudaFree(h));
    TRY(cudaFree(d + 1));
    TRY(cudaFree(pinned));
    TRY(cudaFreeHost(d));
    TRY(cudaFreeHost(h));
    TRY(cudaHostUnregister(h));
    TRY(cudaFree(d));
    TRY(cudaFree(d));
    TRY(cudaFree(managed));
    TRY(cudaFreeHost(pinned));
}

void copies() {
    int h[8] = {1, 2, 3, 4, 5, 6, 7, 8}, g[8] = {}, *d = ints(4), *e = ints(4), *pinned, *managed;
    cudaMallocHost(&pinned, 16), cudaMallocManaged(&managed, 16);
    TRY(cudaMemcpy(d, h, 16, H2D));
    TRY(cudaMemcpy(d, h, 20, H2D));
    TRY(cudaMemcpy(g, d + 1, 16, D2H));
    TRY(cudaMemcpy(nullptr, nullptr, 0, H2D));
    TRY(cudaMemcpy(nullptr, h, 4, H2D));
    TRY(cudaMemcpy(d, nullptr, 4, H2D));
    TRY(cudaMemcpy(d, h, 4, (cudaMemcpyKind)9));
    int *places[] = {g, pinned, managed, e}, *sources[] = {h, pinned + 2, managed + 2, d};
    for (int kind = 0; kind < 5; kind++) {
        for (int *to : places)
            for (int *from : sources) printf(" %d", cudaMemcpy(to, from, 8, (cudaMemcpyKind)kind));
        printf("\n");
    }
    cudaGetLastError();
    TRY(cudaMemcpy(pinned, h, 20, cudaMemcpyHostToHost));
    TRY(cudaMemset(d, 0x101, 8));
    print(d, 4);
    TRY(cudaMemset(d, 0, 17));
    TRY(cudaMemset(h, 0, 4));
    TRY(cudaMemset(pinned, 0, 4));
    TRY(cudaMemcpy(e, d + 2, 8, D2D));
    print(e, 2);
}

void pitched() {
    int h[3][2] = {{1, 2}, {3, 4}, {5, 6}}, g[3][3] = {}, *d;
    size_t pitch;
    TRY(cudaMallocPitch(&d, &pitch, 8, 3));
    printf("%zu\n", pitch);
    TRY(cudaMemcpy2D(d, pitch, h, 8, 8, 3, H2D));
    TRY(cudaMemset2D(d + 1, pitch, 0, 4, 2));
    TRY(cudaMemcpy2D(g, 12, d, pitch, 8, 3, D2H));
    print(&g[0][0], 9);
    TRY(cudaMemcpy2D(d, pitch, h, 4, 8, 3, H2D));
    TRY(cudaMemcpy2D(d, pitch, g, 8, 8, 4, H2D));
    cudaPitchedPtr cube;
    cudaMemcpy3DParms p = {};
    TRY(cudaMalloc3D(&cube, make_cudaExtent(8, 1, 3)));
    p.srcPtr = make_cudaPitchedPtr(h, 8, 8, 1), p.dstPtr = cube, p.kind = H2D;
    p.extent = make_cudaExtent(8, 1, 3);
    TRY(cudaMemcpy3D(&p));
    print((int *)((char *)cube.ptr + 2 * cube.pitch), 2);
}

void symbols() {
    int h[5] = {1, 2, 3, 4, 5}, *d = ints(4), *where, value;
    size_t size;
    TRY(cudaMemcpyToSymbol(weights, h, 16));
    TRY(cudaMemcpyToSymbol(weights, h + 4, 4, 8));
    TRY(cudaMemcpyToSymbol(weights, h, 20));
    TRY(cudaMemcpyToSymbol(weights, h, 4, 0, D2H));
    TRY(cudaMemcpyToSymbol("weights", h, 4));
    TRY(cudaMemcpy(weights, h, 4, H2D));
    bump<<<1, 1>>>();
    weigh<<<1, 4>>>(d);
    print(d, 4);
    TRY(cudaMemcpyFromSymbol(&value, counter, 4));
    printf("%d %d\n", value, shared_total);
    TRY(cudaGetSymbolAddress((void **)&where, counter));
    TRY(cudaGetSymbolSize(&size, weights));
    add<<<1, 1>>>(where, size);
    print(where, 1);
    TRY(cudaFree(where));
}

void launches() {
    int *d = ints(4), k = 2, blocks, threads;
    LAST(add<<<1, 2048>>>(d, 1));
    LAST(add<<<0, 1>>>(d, 1));
    LAST(add<<<1, dim3(1, 1, 65)>>>(d, 1));
    LAST(add<<<dim3(1, 65536), 1>>>(d, 1));
    LAST(bounded<<<1, 128>>>());
    LAST(dynamic<<<1, 1, 65536>>>(d, 16383));
    TRY(cudaFuncSetAttribute(dynamic, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536));
    TRY(cudaFuncSetAttribute(dynamic, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 20));
    LAST(dynamic<<<1, 1, 65536>>>(d, 16383));
    void *args[] = {&d, &k};
    void (*chosen)(int *, int) = add;
    chosen<<<2, 1>>>(d, 10);
    TRY(cudaLaunchKernel((void *)add, 1, 4, args, 0, 0));
    TRY(cudaLaunchKernel((void *)print, 1, 4, args, 0, 0));
    TRY(cudaLaunchCooperativeKernel((void *)add, 2, 2, args));
    TRY(cudaLaunchCooperativeKernel((void *)add, 100000, 1024, args));
    print(d, 4);
    TRY(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 256, 0));
    printf("%d\n", blocks);
    TRY(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, add));
    printf("%d\n", threads);
}

void CUDART_CB called(cudaStream_t, cudaError_t status, void *x) { printf("%d %d\n", status, *(int *)x); }
void CUDART_CB hosted(void *x) { *(int *)x *= 2; }

void streams() {
    cudaStream_t a, b;
    cudaEvent_t start, stop, untimed;
    int *d = ints(1), *h, low, high;
    float ms;
    cudaMallocHost(&h, 4);
    TRY(cudaDeviceGetStreamPriorityRange(&low, &high));
    TRY(cudaStreamCreateWithPriority(&a, cudaStreamDefault, high));
    TRY(cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking));
    cudaEventCreate(&start), cudaEventCreate(&stop);
    cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
    TRY(cudaEventQuery(start));
    TRY(cudaEventElapsedTime(&ms, start, stop));
    TRY(cudaEventRecord(nullptr));
    cudaEventRecord(start, a);
    add<<<1, 1, 0, a>>>(d, 3);
    cudaEventRecord(untimed, a);
    cudaStreamWaitEvent(b, untimed);
    cudaMemcpyAsync(h, d, 4, D2H, b);
    cudaLaunchHostFunc(b, hosted, h);
    cudaStreamAddCallback(b, called, h, 0);
    cudaEventRecord(stop, b);
    TRY(cudaEventSynchronize(stop));
    TRY(cudaStreamQuery(b));
    TRY(cudaEventElapsedTime(&ms, start, untimed));
    TRY(cudaEventElapsedTime(&ms, start, stop));
    printf("%d %d\n", *h, ms >= 0);
    TRY(cudaStreamDestroy(a));
    TRY(cudaStreamDestroy(0));
    TRY(cudaEventDestroy(start));
}

void graphs() {
    cudaStream_t a, b;
    cudaEvent_t fork, join;
    cudaGraph_t graph, outer;
    cudaGraphExec_t ready;
    int *d = ints(2), k = 100;
    size_t count;
    cudaStreamCreate(&a), cudaStreamCreate(&b), cudaEventCreate(&fork), cudaEventCreate(&join);
    TRY(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
    add<<<1, 2, 0, a>>>(d, 1);
    cudaEventRecord(fork, a), cudaStreamWaitEvent(b, fork);
    add<<<1, 1, 0, a>>>(d, 10);
    add<<<1, 1, 0, b>>>(d + 1, 20);
    cudaEventRecord(join, b), cudaStreamWaitEvent(a, join);
    TRY(cudaStreamEndCapture(a, &graph));
    print(d, 2);
    TRY(cudaGraphGetNodes(graph, nullptr, &count));
    printf("%zu\n", count);
    cudaGraphNode_t child, node;
    cudaKernelNodeParams p = {};
    void *args[] = {&d, &k};
    p.func = (void *)add, p.gridDim = 1, p.blockDim = 2, p.kernelParams = args;
    cudaGraphCreate(&outer, 0);
    TRY(cudaGraphAddChildGraphNode(&child, outer, nullptr, 0, graph));
    TRY(cudaGraphAddKernelNode(&node, outer, &child, 1, &p));
    TRY(cudaGraphInstantiate(&ready, outer, nullptr, nullptr, 0));
    for (int i = 0; i < 2; i++) cudaGraphLaunch(ready, b);
    print(d, 2);
    TRY(cudaStreamEndCapture(a, &graph));
    TRY(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));
    cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
    TRY(cudaStreamSynchronize(a));
    TRY(cudaStreamEndCapture(a, &graph));
}

void after_a_fault(int *d) {
    int h;
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaGetLastError());
    SHOW(cudaGetLastError());
    SHOW(cudaMemcpy(&h, d, 4, D2H));
    SHOW(cudaMalloc(&d, 4));
    LAST(speak<<<1, 1>>>(1));
    SHOW(cudaGetDeviceCount(&h));
    SHOW(cudaFree(d));
    SHOW(cudaDeviceReset());
}

void stray() { int *d = ints(4); poke<<<1, 1>>>(d, 1ll << 36), after_a_fault(d); }
void null() { int *d = ints(4); poke<<<1, 1>>>(nullptr, 0), after_a_fault(d); }
void misaligned() { int *d = ints(4); poke<<<1, 1>>>((int *)((char *)d + 2), 0), after_a_fault(d); }
void assertion() { int *d = ints(4); refuse<<<1, 1>>>(0), after_a_fault(d); }

void overrun() {
    int *d = ints(4);
    add<<<1, 32>>>(d, 1);
    SHOW(cudaDeviceSynchronize());
    print(d, 4);
}

void prints() {
    int *d = ints(1), h;
    speak<<<1, 1>>>(1);
    printf("launched\n");
    cudaDeviceSynchronize();
    printf("synchronized\n");
    speak<<<1, 1>>>(2);
    cudaMemcpy(&h, d, 4, D2H);
    printf("copied\n");
    speak<<<1, 1>>>(3);
    cudaFree(d);
    printf("freed\n");
    cudaDeviceSynchronize();
    speak<<<1, 1>>>(4);
    cudaDeviceReset();
    printf("reset\n");
    speak<<<1, 1>>>(5);
}

int main(int argc, char **argv) {
#define SCENARIO(name) if (!strcmp(argv[1], #name)) name();
    SCENARIO(errors) SCENARIO(memory) SCENARIO(copies) SCENARIO(pitched) SCENARIO(symbols)
    SCENARIO(launches) SCENARIO(streams) SCENARIO(graphs) SCENARIO(stray) SCENARIO(null)
    SCENARIO(misaligned) SCENARIO(assertion) SCENARIO(overrun) SCENARIO(prints)
}
