// A HIP runtime whose GPU is the host. A code object is "path\nsymbol": a library made by g++.
// Blocks run one after another, on a thread of their own, so that a launch can be interrupted.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <ucontext.h>

#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "stand_in.h"

namespace {
enum { success, invalid_value, out_of_memory, invalid_image = 200, not_ready = 600, failure = 719 };
enum State { ready, at_warp, at_barrier, ended };
struct Kernel { void (*entry)(void**); int parameters, wave; bool waits; };
struct Fiber { ucontext_t context; Place place; State state; Word lanes, value, result; int source; bool is_vote; };

const size_t stack_bytes = 256 << 10, shared_bytes = 64 << 10;
Kernel kernel;
std::vector<Word> words;
std::vector<void*> args;
std::vector<Fiber> fibers;
Fiber* current;
ucontext_t scheduler;
std::atomic<int> outcome, allocations;

void suspend(State state) {
    current->state = state;
    swapcontext(&current->context, &scheduler);
}

void start() {
    kernel.entry(args.data());
    current->state = ended;
}

// Lets a group of lanes go on, if all of them have come.
bool release(int first, Word lanes) {
    int count = min<int>(kernel.wave, fibers.size() - first);
    Word here = 0, votes = 0;
    for (int lane = 0; lane < count; lane++) {
        Fiber& f = fibers[first + lane];
        if (!(lanes >> lane & 1) || f.state == ended) continue;
        if (f.state != at_warp || f.lanes != lanes) return false;
        here |= 1ull << lane;
        votes |= Word(f.value != 0) << lane;
    }
    for (int lane = 0; lane < count; lane++) {
        Fiber& f = fibers[first + lane];
        if (!(here >> lane & 1)) continue;
        if (f.is_vote) f.result = votes;
        else if (f.source < 0 || f.source >= kernel.wave) f.result = f.value;
        else f.result = here >> f.source & 1 ? fibers[first + f.source].value : 0xdeadbeefdeadbeef;
        f.state = ready;
    }
    return here;
}

// False where the threads wait for each other for ever.
bool run_fibers() {
    static char* stacks = (char*)malloc(1024 * stack_bytes);
    for (Fiber& f : fibers) {
        getcontext(&f.context);
        f.context.uc_stack = {stacks + (&f - &fibers[0]) * stack_bytes, 0, stack_bytes};
        f.context.uc_link = &scheduler;
        f.state = ready;
        makecontext(&f.context, start, 0);
    }
    while (true) {
        bool moved = false, stuck = false;
        for (Fiber& f : fibers) {
            if (f.state != ready) continue;
            current = &f, place = f.place, moved = true;
            swapcontext(&scheduler, &f.context);
        }
        for (Fiber& f : fibers) {
            if (f.state != at_warp) continue;
            (release(&f - &fibers[0] - f.place.lane, f.lanes) ? moved : stuck) = true;
        }
        if (moved) continue;
        if (stuck) return false;
        for (Fiber& f : fibers) {
            if (f.state == at_barrier) f.state = ready, moved = true;
        }
        if (!moved) return true;
    }
}

uint3 position(Word n, uint3 shape) {
    return {unsigned(n % shape.x), unsigned(n / shape.x % shape.y), unsigned(n / shape.x / shape.y)};
}

int run(uint3 grid, uint3 block) {
    fibers.resize(block.x * block.y * block.z);
    for (Word b = 0; b < Word(grid.x) * grid.y * grid.z; b++) {
        for (unsigned t = 0; t < fibers.size(); t++) {
            fibers[t].place = place = {position(t, block), position(b, grid), block, grid, t % kernel.wave};
            if (!kernel.waits) kernel.entry(args.data());
        }
        if (kernel.waits && !run_fibers()) return failure;
    }
    return success;
}

int finish() {
    while (outcome == not_ready) std::this_thread::yield();
    return success;
}

double now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}
}  // namespace

extern "C" {
Place place;
int products_by_rocwmma;
alignas(16) char dynamic_shared[shared_bytes];

void block_barrier() { suspend(at_barrier); }
void give_way() { if (kernel.waits) suspend(ready); }
Word exchange(Word lanes, Word value, int source, bool is_vote) {
    current->lanes = lanes & ~0ull >> (64 - kernel.wave);
    current->value = value, current->source = source, current->is_vote = is_vote;
    suspend(at_warp);
    return current->result;
}
int live_allocations() { return allocations; }

int hipRuntimeGetVersion(int* version) { return *version = 60300000, success; }
int hipGetDeviceCount(int* count) { return *count = 2, success; }
static thread_local int device;
int hipGetDevice(int* number) { return *number = device, success; }
int hipSetDevice(int number) { return device = number, success; }
int hipDeviceGetName(char* name, int size, int) { return snprintf(name, size, "Stand-in"), success; }
int hipDeviceGetAttribute(int* value, int, int) { return *value = shared_bytes, success; }
int hipGetDeviceProperties(char* properties, int number) {
    strcpy(properties + 396, number ? "gfx1100" : "gfx90a:sramecc+:xnack-");
    return success;
}
int hipGetLastError() { return success; }
const char* hipGetErrorName(int code) { return code == failure ? "hipErrorLaunchFailure" : "hipErrorUnknown"; }

int hipMalloc(void** address, size_t size) {
    if (size >> 33 || posix_memalign(address, 256, size)) return out_of_memory;
    memset(*address, 0xcd, min<size_t>(size, 1 << 20));
    return allocations++, success;
}
int hipExtMallocWithFlags(void** address, size_t size, unsigned) { return hipMalloc(address, size); }
int hipHostMalloc(void** address, size_t size, unsigned) { return hipMalloc(address, size); }
int hipFree(void* address) { return free(address), allocations--, success; }
int hipMemcpy(void* to, const void* from, size_t size, int) { return finish(), memmove(to, from, size), success; }
int hipMemcpyAsync(void* to, const void* from, size_t size, int, void* stream) {
    if (!stream) finish();
    return memmove(to, from, size), success;
}

int hipStreamCreateWithFlags(void** stream, unsigned) { return *stream = &kernel, success; }
int hipStreamQuery(void*) {
    std::this_thread::yield();
    return outcome == not_ready ? not_ready : outcome.exchange(success);
}
int hipStreamSynchronize(void* stream) { return stream ? success : finish(); }
int hipEventCreate(void** event) { return *event = new double, success; }
int hipEventRecord(double* event, void*) { return finish(), *event = now(), success; }
int hipEventElapsedTime(float* ms, double* start, double* stop) { return *ms = *stop - *start, success; }

int hipModuleLoadData(void** module, const char* image) {
    const char* symbol = strchr(image, '\n');
    void* library = symbol ? dlopen(std::string(image, symbol).c_str(), RTLD_NOW) : nullptr;
    return (*module = library ? dlsym(library, symbol + 1) : nullptr) ? success : invalid_image;
}
int hipModuleGetFunction(void** function, void* module, const char*) { return *function = module, success; }
int hipModuleUnload(void*) { return success; }
int hipModuleLaunchKernel(Kernel* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                          unsigned bz, unsigned shared, void*, void** values, void** extra) {
    if (shared > shared_bytes || extra) return invalid_value;
    finish();
    kernel = *function;
    words.resize(kernel.parameters), args.resize(kernel.parameters);
    for (int n = 0; n < kernel.parameters; n++) words[n] = *(Word*)values[n], args[n] = &words[n];
    outcome = not_ready;
    std::thread([=] { outcome = run({gx, gy, gz}, {bx, by, bz}); }).detach();
    return success;
}
}
