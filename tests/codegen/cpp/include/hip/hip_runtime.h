// HIP's device functions, as its documentation defines them.
#pragma once
#include "stand_in.h"

#define __global__
#define __device__
#define __noinline__
#define __shared__ static
#define __launch_bounds__(threads)
#define __align__(n) __attribute__((aligned(n)))
#define threadIdx place.thread_idx
#define blockIdx place.block_idx
#define blockDim place.block_dim
#define gridDim place.grid_dim

#define __syncthreads block_barrier
#define __threadfence()
#define __threadfence_block()
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_wave_barrier() exchange(members, 0, 0, true)
#define __ballot(vote) exchange(members, vote, 0, true)
#define __shfl(x, from) shuffled(members, x, (from) & (WAVE - 1))
#define __shfl_up(x, n) shuffled(members, x, int(place.lane) - (n))
#define __shfl_down(x, n) shuffled(members, x, place.lane + (n))
#define __shfl_xor(x, n) shuffled(members, x, place.lane ^ (n))

inline unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
inline float __uint_as_float(unsigned x) { return bits_as<float>(x); }
inline long long __double_as_longlong(double x) { return bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return bits_as<double>(x); }
inline unsigned __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned __popcll(Word x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return Word(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
inline Word __umul64hi(Word a, Word b) { return (unsigned __int128)a * b >> 64; }
inline float rsqrtf(float x) { return 1 / sqrt(double(x)); }
inline double rsqrt(double x) { return 1 / sqrtl(x); }
#define __expf expf
#define __logf logf
#define __log2f log2f
#define __sinf sinf
#define __cosf cosf
#define __powf powf
#define __fdividef(a, b) ((a) / (b))

#define ATOMIC(name, T, next) inline T name(T* p, T x) { return updated<T>(p, next); }
#define INTEGER_ATOMICS(T) \
    ATOMIC(atomicAdd, T, Word(*p) + x) ATOMIC(atomicExch, T, x) \
    ATOMIC(atomicMin, T, min(*p, x)) ATOMIC(atomicMax, T, max(*p, x)) \
    ATOMIC(atomicAnd, T, *p & x) ATOMIC(atomicOr, T, *p | x) ATOMIC(atomicXor, T, *p ^ x) \
    inline T atomicCAS(T* p, T expected, T x) { return updated(p, *p == expected ? x : *p); }
INTEGER_ATOMICS(int) INTEGER_ATOMICS(unsigned) INTEGER_ATOMICS(Word)
ATOMIC(atomicMin, long long, min(*p, x)) ATOMIC(atomicMax, long long, max(*p, x))
ATOMIC(atomicAdd, float, *p + x) ATOMIC(atomicAdd, double, *p + x) ATOMIC(atomicExch, float, x)
