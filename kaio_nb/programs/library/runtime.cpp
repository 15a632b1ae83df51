// Stands in for cudart and cuBLAS. Most calls only pass their arguments on to calls/*.py, and are
// generated into stubs.h. Those here need the layout of a struct, or are what nvcc's own code calls.

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <string.h>

#include <tuple>

#include "channel.h"
#include "cublas_v2.h"

extern "C" cudaError_t cudaProfilerStart(), cudaProfilerStop();

namespace kaio {

// A kernel and a copy of its parameters, one after another.
struct Launch {
    const void *kernel;
    unsigned char parameters[32 << 10];
    size_t size = 0;

    Launch(const void *kernel, void **arguments) : kernel(kernel) {
        static thread_local const void *known;
        static thread_local uint16_t sizes[4097];  // a 0 ends them
        if (kernel != known) sizes[0] = 0, ask("parameter_sizes", known = kernel, &sizes[0]);
        for (int i = 0; sizes[i]; size += sizes[i++]) memcpy(parameters + size, arguments[i], sizes[i]);
    }
};

void put(Request &r, const Launch &l) { list(r, l.kernel, Bytes{l.parameters, l.size}); }
void put(Request &r, dim3 d) { list(r, d.x, d.y, d.z); }
void put(Request &r, cudaPos p) { list(r, p.x, p.y, p.z); }
void put(Request &r, cudaExtent e) { list(r, e.width, e.height, e.depth); }
void put(Request &r, cudaPitchedPtr p) { list(r, p.ptr, p.pitch, p.ysize); }
void put(Request &r, cudaMemLocation l) { list(r, l.type, l.id); }
void put(Request &r, const cudaChannelFormatDesc *c) { list(r, c->f, c->x, c->y, c->z, c->w); }

void put(Request &r, const cudaMemcpy3DParms *p) {
    list(r, p->dstArray, p->dstPtr, p->dstPos, p->srcArray, p->srcPtr, p->srcPos, p->extent, p->kind);
}

void put(Request &r, const cudaResourceDesc *d) {
    auto &linear = d->res.linear;
    auto &pitched = d->res.pitch2D;
    if (d->resType == cudaResourceTypeLinear)
        list(r, d->resType, linear.devPtr, &linear.desc, linear.sizeInBytes);
    else if (d->resType == cudaResourceTypePitch2D)
        list(r, d->resType, pitched.devPtr, &pitched.desc, pitched.width, pitched.height, pitched.pitchInBytes);
    else list(r, d->resType, d->res.array.array);
}

void put(Request &r, const cudaTextureDesc *t) {
    list(r, t->filterMode, t->normalizedCoords, t->addressMode[0], t->addressMode[1], t->addressMode[2]);
}

template <int N, class Result, class... Parameters>
std::tuple_element_t<N, std::tuple<Parameters...>> parameter(Result (*)(Parameters...));
template <class Result, class... Parameters> Result result(Result (*)(Parameters...));

struct Configuration {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
    Trace trace;
};
// A launch's arguments are evaluated after its configuration, and may make launches of their own.
thread_local Configuration configurations[16];
thread_local unsigned depth;

}

using namespace kaio;

#define P(function, n) decltype(parameter<n>(function)) p##n
#define RESULT(function) decltype(result(function))
#define ASK(...) return (cudaError_t)ask(__VA_ARGS__)

// The emulated device is an A100 with four multiprocessors: each row is a field, its attribute and
// its value. cudaDeviceProp has lost the fields of the second table.
#define PROPERTIES(X) \
    X(major, ComputeCapabilityMajor, 8) \
    X(minor, ComputeCapabilityMinor, 0) \
    X(multiProcessorCount, MultiProcessorCount, MULTIPROCESSORS) \
    X(warpSize, WarpSize, 32) \
    X(maxThreadsPerBlock, MaxThreadsPerBlock, 1024) \
    X(maxThreadsDim[0], MaxBlockDimX, 1024) \
    X(maxThreadsDim[1], MaxBlockDimY, 1024) \
    X(maxThreadsDim[2], MaxBlockDimZ, 64) \
    X(maxGridSize[0], MaxGridDimX, INT32_MAX) \
    X(maxGridSize[1], MaxGridDimY, 65535) \
    X(maxGridSize[2], MaxGridDimZ, 65535) \
    X(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor, 2048) \
    X(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor, 32) \
    X(regsPerBlock, MaxRegistersPerBlock, 65536) \
    X(regsPerMultiprocessor, MaxRegistersPerMultiprocessor, 65536) \
    X(sharedMemPerBlock, MaxSharedMemoryPerBlock, 48 << 10) \
    X(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin, SHARED_BYTES) \
    X(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor, SHARED_BYTES + 1024) \
    X(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock, 1024) \
    X(totalConstMem, TotalConstantMemory, 64 << 10) \
    X(l2CacheSize, L2CacheSize, 40 << 20) \
    X(persistingL2CacheMaxSize, MaxPersistingL2CacheSize, 30 << 20) \
    X(accessPolicyMaxWindowSize, MaxAccessPolicyWindowSize, 128 << 20) \
    X(memoryBusWidth, GlobalMemoryBusWidth, 5120) \
    X(memPitch, MaxPitch, INT32_MAX) \
    X(textureAlignment, TextureAlignment, 512) \
    X(texturePitchAlignment, TexturePitchAlignment, 32) \
    X(surfaceAlignment, SurfaceAlignment, 512) \
    X(maxTexture1D, MaxTexture1DWidth, 131072) \
    X(maxTexture2D[0], MaxTexture2DWidth, 131072) \
    X(maxTexture2D[1], MaxTexture2DHeight, 65536) \
    X(maxTexture3D[0], MaxTexture3DWidth, 16384) \
    X(maxTexture3D[1], MaxTexture3DHeight, 16384) \
    X(maxTexture3D[2], MaxTexture3DDepth, 16384) \
    X(asyncEngineCount, AsyncEngineCount, 2) \
    X(concurrentKernels, ConcurrentKernels, 1) \
    X(canMapHostMemory, CanMapHostMemory, 1) \
    X(hostRegisterSupported, HostRegisterSupported, 1) \
    X(canUseHostPointerForRegisteredMem, CanUseHostPointerForRegisteredMem, 1) \
    X(unifiedAddressing, UnifiedAddressing, 1) \
    X(managedMemory, ManagedMemory, 1) \
    X(concurrentManagedAccess, ConcurrentManagedAccess, 1) \
    X(cooperativeLaunch, CooperativeLaunch, 1) \
    X(streamPrioritiesSupported, StreamPrioritiesSupported, 1) \
    X(globalL1CacheSupported, GlobalL1CacheSupported, 1) \
    X(localL1CacheSupported, LocalL1CacheSupported, 1) \
    X(computePreemptionSupported, ComputePreemptionSupported, 1) \
    X(memoryPoolsSupported, MemoryPoolsSupported, 1)
#define ATTRIBUTES(X) \
    X(, ClockRate, 1410000) \
    X(, MemoryClockRate, 1215000) \
    X(, GpuOverlap, 1) \
    X(, SingleToDoublePrecisionPerfRatio, 2) \
    X(, MaxTexture1DLinearWidth, 1 << 28)

extern "C" {

#include "stubs.h"

// NVIDIA's library knows its errors' names with no driver.
static const char *describe(const char *function, cudaError_t error) {
    static void *cudart = dlopen(CUDART, RTLD_LAZY | RTLD_DEEPBIND);
    return ((const char *(*)(cudaError_t))dlsym(cudart, function))(error);
}

const char *cudaGetErrorName(cudaError_t error) { return describe(__func__, error); }
const char *cudaGetErrorString(cudaError_t error) { return describe(__func__, error); }

cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w, cudaChannelFormatKind kind) {
    return {x, y, z, w, kind};
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *p, int device) {
    if (!p) ASK("cudaGetDeviceCount", p);
    *p = {"kaio_nb emulated GPU"};
#define X(field, attribute, value) p->field = value;
    PROPERTIES(X)
#undef X
    ASK("device_memory", &p->totalGlobalMem, device);
}

cudaError_t cudaDeviceGetAttribute(int *out, cudaDeviceAttr attribute, int device) {
    int value = attribute > 0 && attribute < cudaDevAttrMax ? 0 : -1;
#define X(field, name, number) if (attribute == cudaDevAttr##name) value = number;
    PROPERTIES(X) ATTRIBUTES(X)
#undef X
    ASK("device_attribute", out, value, device);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *a, const void *kernel) {
    *a = {};
    a->ptxVersion = a->binaryVersion = 80;
    ASK("function_attributes", kernel, &a->sharedSizeBytes, &a->maxThreadsPerBlock, &a->numRegs,
        &a->maxDynamicSharedSizeBytes);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *a, const void *pointer) {
    *a = {};
    ASK("pointer_attributes", pointer, &a->type, &a->device, &a->devicePointer, &a->hostPointer);
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t s) {
    ASK("launch", Launch(kernel, arguments), grid, block, shared, s, false);
}

cudaError_t cudaLaunchCooperativeKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t s) {
    ASK("launch", Launch(kernel, arguments), grid, block, shared, s, true);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *c, const void *kernel, void **arguments) {
    bool is_cooperative = false;
    for (auto a = c->attrs; a < c->attrs + c->numAttrs; a++)
        is_cooperative |= a->id == cudaLaunchAttributeCooperative && a->val.cooperative;
    ASK("launch", Launch(kernel, arguments), c->gridDim, c->blockDim, c->dynamicSmemBytes, c->stream, is_cooperative);
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t *node, cudaGraph_t graph, const cudaGraphNode_t *after, size_t count, const cudaKernelNodeParams *p) {
    ASK("add_kernel_node", node, graph, after, count, Launch(p->func, p->kernelParams), p->gridDim, p->blockDim, p->sharedMemBytes);
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    configurations[depth++ % 16] = {grid, block, shared, stream, Trace::here()};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
    Configuration &c = configurations[--depth % 16];
    *grid = c.grid, *block = c.block, *shared = c.shared_bytes, *stream = c.stream;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t s) {
    return (cudaError_t)ask_from(configurations[depth % 16].trace, "launch", Launch(kernel, arguments), grid, block, shared, s, false);
}

cudaError_t __cudaGetKernel(const void **handle, const void *kernel) { return *handle = kernel, cudaSuccess; }
cudaError_t cudaGetKernel(cudaKernel_t *handle, const void *kernel) { return __cudaGetKernel((const void **)handle, kernel); }

// A module's handle is its number, counted from 1.
size_t __cudaRegisterFatBinary(void *) {
    static size_t count;
    return ++count;
}
void __cudaRegisterFatBinaryEnd(size_t) {}
void __cudaUnregisterFatBinary(size_t) {}
char __cudaInitModule(size_t) { return 1; }

void __cudaRegisterFunction(size_t module, const void *stub, char *, const char *symbol) {
    ask_from({}, "register_kernel", module - 1, stub, Text{symbol});
}

void __cudaRegisterVar(size_t module, void *shadow, char *, const char *symbol) {
    ask_from({}, "register_variable", module - 1, shadow, Text{symbol}, false);
}

void __cudaRegisterManagedVar(size_t module, void **pointer, char *, const char *symbol) {
    ask_from({}, "register_variable", module - 1, pointer, Text{symbol}, true);
}

}
