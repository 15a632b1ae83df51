// Sends requests and obeys their replies, and tells of the host's faults and heap blocks.

#include "channel.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

extern "C" {
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *);
}

namespace kaio {
namespace {

enum Command : uint64_t { RETURN, READ, WRITE, MAP, UNMAP, PROTECT, CALL, PRINT, MEASURE, EXIT };
const uint64_t NOT_INITIALIZED = 3, PAGE = 4096;
const uintptr_t OUR_START = 1ull << 44, OUR_END = 1ull << 46;  // around those that memory.py gives

int channel = -1, shared_file = -1;
uintptr_t shared_start = UINTPTR_MAX, shared_end;
pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
char line[1 << 17];  // a kernel's parameters take up to 32 KiB, at two digits a byte
size_t length;
thread_local size_t described[3];

// The sizes of recent heap blocks, by address. A block that collides with another is forgotten.
struct Block {
    std::atomic_flag is_busy;
    void *start;
    size_t size;
} blocks[1 << 14];

template <class Use> void with_block(void *start, Use use) {
    Block &block = blocks[(uintptr_t)start * 0x9E3779B97F4A7C15 >> 50];
    while (block.is_busy.test_and_set(std::memory_order_acquire)) {}
    use(block);
    block.is_busy.clear(std::memory_order_release);
}

void *remembered(void *start, size_t size) {
    if (start) with_block(start, [=](Block &b) { b.start = start, b.size = size; });
    return start;
}

void *forgotten(void *start) {
    if (start) with_block(start, [=](Block &b) { b.start = b.start == start ? nullptr : b.start; });
    return start;
}

// Gives false if the memory is not the program's. The channel stays in step all the same.
bool transfer(const void *data, size_t count, bool sends) {
    static char spare[PAGE];
    bool is_valid = true;
    for (size_t done = 0; done < count;) {
        char *at = is_valid ? (char *)data + done : spare;
        size_t size = is_valid ? count - done : std::min(count - done, PAGE);
        ssize_t moved = sends ? send(channel, at, size, MSG_NOSIGNAL) : recv(channel, at, size, 0);
        if (moved > 0) done += moved;
        else if (moved < 0 && errno == EFAULT) is_valid = false;
        else if (moved == 0 || errno != EINTR) _exit(1);
    }
    return is_valid;
}

void answer(uint64_t word) { transfer(&word, sizeof word, true); }

void print(FILE *file, size_t count) {
    char text[PAGE];
    for (size_t size; count; count -= size) {
        transfer(text, size = std::min(count, PAGE), false);
        fwrite(text, 1, size, file);
    }
}

uint64_t obey() {
    while (true) {
        uint64_t words[4];
        transfer(words, sizeof words, false);
        auto [command, a, b, c] = words;
        uint64_t size = UINT64_MAX;
        switch (command) {
        case RETURN: return a;
        case READ:
        case WRITE: answer(transfer((void *)a, b, command == READ)); break;
        case MAP:
            shared_start = std::min(shared_start, a), shared_end = std::max(shared_end, a + b);
            answer(mmap((void *)a, b, PROT_READ | PROT_WRITE, MAP_SHARED, shared_file, c) == (void *)a);
            break;
        case UNMAP: munmap((void *)a, b); break;
        case PROTECT: mprotect((void *)a, b, c); break;
        case CALL:  // a host function has one argument, and a callback has the stream and a status too
            c == UINT64_MAX ? ((void (*)(uint64_t))a)(b) : ((void (*)(uint64_t, int, uint64_t))a)(c, 0, b);
            transfer("null\n", 5, true);
            break;
        case PRINT: print(a == 2 ? stderr : stdout, b); break;
        case MEASURE:
            with_block((void *)words[1], [&](Block &k) { if (k.start == (void *)words[1]) size = k.size; });
            answer(size);
            break;
        case EXIT: fflush(nullptr), _exit(a);
        }
    }
}

void on_signal(int number, siginfo_t *info, void *context) {
    Trace trace = Trace::here();
    mcontext_t &machine = ((ucontext_t *)context)->uc_mcontext;
#ifdef __x86_64__
    char *instruction = (char *)machine.gregs[REG_RIP];
    bool writes = machine.gregs[REG_ERR] & 2;
#else
    char *instruction = (char *)machine.pc;
    bool writes = false;
#endif
    std::replace(trace.frames, trace.frames + trace.count, (void *)(instruction - 1), (void *)instruction);
    if (ask_from(trace, "signal", number, info->si_addr, writes) == 0) return;
    signal(number, SIG_DFL);
    raise(number);
}

__attribute__((constructor(101))) void connect() {
    static char stack[1 << 17];  // for a stack that has overflowed
    const char *files = getenv("KAIO_CHANNEL");
    if (!files || sscanf(files, "%d %d", &channel, &shared_file) != 2) return;
    unsetenv("KAIO_CHANNEL");
    for (int file : {channel, shared_file}) fcntl(file, F_SETFD, FD_CLOEXEC);
    pthread_atfork(nullptr, nullptr, [] { close(channel), channel = -1; });
    Trace::here();  // the first loads a library, which a signal handler must not do
    stack_t spare = {stack, 0, sizeof stack};
    sigaltstack(&spare, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigaction(number, &action, nullptr);
}

// A system call fails on a protected page, where the program's own access would be let through.
void touch(const void *data, size_t count, bool writes) {
    uintptr_t at = (uintptr_t)data, end = at + count;
    for (; at >= shared_start && at < std::min(end, shared_end); at = (at | (PAGE - 1)) + 1) {
        if (writes) __atomic_fetch_or((volatile char *)at, 0, __ATOMIC_RELAXED);
        else *(volatile char *)at;
    }
}

}

Trace Trace::here() {
    Trace trace;
    trace.count = backtrace(trace.frames, sizeof trace.frames / sizeof(void *));
    for (int i = 0; i < trace.count; i++) trace.frames[i] = (char *)trace.frames[i] - 1;
    return trace;
}

Request::Request(const char *name, const Trace &trace) {
    pthread_mutex_lock(&lock);
    length = 0;
    write("[\"%s\",%zu,[", name, (size_t)pthread_self());
    for (int i = 0; i < trace.count; i++) put(*this, trace.frames[i]);
    close();
    list(*this, described[0], described[1], described[2]);
    std::fill(described, described + 3, 0);
}

Request::~Request() { pthread_mutex_unlock(&lock); }

void Request::write(const char *format, ...) {
    va_list values;
    va_start(values, format);
    length += vsnprintf(line + length, sizeof line - length, format, values);
    length = std::min(length, sizeof line - 1);
    va_end(values);
}

void Request::close() {
    length -= line[length - 1] == ',';
    write("],");
}

uint64_t Request::send() {
    if (channel < 0) return NOT_INITIALIZED;
    int error = errno;
    close();
    line[length - 1] = '\n';
    transfer(line, length, true);
    uint64_t result = obey();
    errno = error;
    return result;
}

void put(Request &r, Text text) { r.write("\"%s\",", text.characters); }

void put(Request &r, Bytes bytes) {
    r.write("\"");
    for (size_t i = 0; i < bytes.count; i++)
        for (int shift : {4, 0}) line[length++] = "0123456789abcdef"[bytes.data[i] >> shift & 15];
    r.write("\",");
}

}

using namespace kaio;

#define NEXT(name) static auto next = (decltype(&name))dlsym(RTLD_NEXT, #name)
#define WEAK __attribute__((weak))

extern "C" {
void kaioDescribeCopy(size_t element, size_t to_bytes, size_t from_bytes) {
    described[0] = element, described[1] = to_bytes, described[2] = from_bytes;
}

WEAK void *malloc(size_t size) { return remembered(__libc_malloc(size), size); }
WEAK void *calloc(size_t count, size_t size) { return remembered(__libc_calloc(count, size), count * size); }
WEAK void *realloc(void *old, size_t size) { return remembered(__libc_realloc(forgotten(old), size), size); }
WEAK void free(void *start) {
    bool may_be_ours = (uintptr_t)start >= OUR_START && (uintptr_t)start < OUR_END;
    if (!may_be_ours || !ask("host_free", start)) __libc_free(forgotten(start));
}

WEAK ssize_t read(int file, void *data, size_t count) {
    NEXT(read);
    return touch(data, count, true), next(file, data, count);
}
WEAK ssize_t write(int file, const void *data, size_t count) {
    NEXT(write);
    return touch(data, count, false), next(file, data, count);
}
WEAK size_t fread(void *data, size_t size, size_t count, FILE *file) {
    NEXT(fread);
    return touch(data, size * count, true), next(data, size, count, file);
}
WEAK size_t fwrite(const void *data, size_t size, size_t count, FILE *file) {
    NEXT(fwrite);
    return touch(data, size * count, false), next(data, size, count, file);
}
}
