// What a kernel needs of a GPU, on the host. stand_in.cpp runs a block's threads as fibers.
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

struct uint3 { unsigned x, y, z; };
struct Place { uint3 thread_idx, block_idx, block_dim, grid_dim; unsigned lane; };
using Word = unsigned long long;

extern "C" {
extern Place place;
extern char dynamic_shared[];
extern int products_by_rocwmma;  // counted by each lane
void block_barrier();
void give_way();
// Waits for the live lanes among `lanes`. Gives their votes, or with a source lane, its value.
Word exchange(Word lanes, Word value, int source, bool is_vote);
}

// Inside a helper that has a parameter of this name, that one is found: the lanes that come.
static const Word members = ~0ull;

template <typename To, typename From> inline To bits_as(From x) {
    static_assert(sizeof(To) == sizeof(From), "a bit cast keeps the size");
    To result;
    memcpy(&result, &x, sizeof x);
    return result;
}

template <typename T> inline T shuffled(Word lanes, T value, int source) {
    Word word = 0;
    memcpy(&word, &value, sizeof value);
    word = exchange(lanes, word, source, false);
    memcpy(&value, &word, sizeof value);
    return value;
}

template <typename T> inline T updated(T* element, T next) {
    T old = *element;
    *element = next;
    give_way();
    return old;
}

// GPUs put -0.0 below 0.0, which C leaves open.
template <typename F> inline F lower(F a, F b) { return b != b || a < b || (a == b && __builtin_signbit(a)) ? a : b; }
template <typename F> inline F higher(F a, F b) { return b != b || a > b || (a == b && !__builtin_signbit(a)) ? a : b; }
#define fmin lower
#define fmax higher
#define fminf lower<float>
#define fmaxf higher<float>
template <typename T> inline T min(T a, T b) { return a < b ? a : b; }
template <typename T> inline T max(T a, T b) { return a > b ? a : b; }

// Calls a kernel with the arguments whose addresses are in an array.
template <typename T> struct Argument { static T at(void* address) { return *(T*)address; } };
template <typename T> struct Argument<T&> { static T& at(void* address) { return *(T*)address; } };
template <size_t... n> struct Counted {
    template <typename... Ts> static void call(void (*function)(Ts...), void** args) {
        function(Argument<Ts>::at(args[n])...);
    }
};
template <typename... Ts> inline void call_with(void (*function)(Ts...), void** args) {
    Counted<__integer_pack(sizeof...(Ts))...>::call(function, args);
}
