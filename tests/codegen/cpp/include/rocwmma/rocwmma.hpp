// The part of rocWMMA that we use, in plain HIP, for both g++ and hiprtc. It holds callers to the
// API reference: the types and sizes that each GPU takes, and a whole wave with one address.
#pragma once

namespace rocwmma {
using float16_t = _Float16;
struct bfloat16_t {
    unsigned short data;
    __device__ operator float() const { return __uint_as_float(unsigned(data) << 16); }
};
struct matrix_a; struct matrix_b; struct accumulator; struct row_major; struct col_major;
enum layout_t : unsigned { mem_row_major, mem_col_major };

#if __gfx90a__
constexpr int wave = 64, least_i8_depth = 16;
#elif __gfx942__
constexpr int wave = 64, least_i8_depth = 32;
#elif __gfx1100__
constexpr int wave = 32, least_i8_depth = 16;
#elif defined(WAVE)  // the tests on the host include it ahead of the kernels' own conditions
constexpr int wave = WAVE, least_i8_depth = 1 << 30;
#else
#error "rocWMMA does not support this GPU"
#endif

// Factors only remember where they are. Sums are dealt out to the lanes.
template <typename Use, unsigned M, unsigned N, unsigned K, typename T, typename Layout = void>
struct fragment {
    static_assert(M == 16 && N == 16 && K >= 16 && !(K & (K - 1)), "no such block");
    const T* data;
    unsigned stride;
    T share[M * N / wave];
    __device__ T at(int row, int column) const {
        return data[__is_same(Layout, row_major) ? row * stride + column : column * stride + row];
    }
};

// The element of a lane's share. No caller may rely on this order.
__device__ inline int element(int n) { return 255 - n * wave - int(threadIdx.x % wave); }

// Misuse shifts every access by an element, so that the product is wrong.
template <typename T> __device__ inline T* by_whole_wave(T* data) {
    int low = int((unsigned long long)data);
    bool same = __shfl(low, 0) == low;
    return data + (__popcll(__ballot(same)) != wave);
}

template <typename Use, unsigned M, unsigned N, unsigned K, typename T, typename Layout>
__device__ void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& f, const T* data, unsigned stride) {
    static_assert(!__is_same(Layout, void) && !__is_same(Use, accumulator), "factors only");
    f.data = by_whole_wave(data), f.stride = stride;
}

template <unsigned M, unsigned N, unsigned K, typename T>
__device__ void load_matrix_sync(fragment<accumulator, M, N, K, T>& f, const T* data, unsigned stride, layout_t layout) {
    data = by_whole_wave(data);
    for (int n = 0; n < M * N / wave; n++) {
        int row = element(n) / N, column = element(n) % N;
        f.share[n] = data[layout == mem_row_major ? row * stride + column : column * stride + row];
    }
}

template <unsigned M, unsigned N, unsigned K, typename T>
__device__ void store_matrix_sync(T* data, const fragment<accumulator, M, N, K, T>& f, unsigned stride, layout_t layout) {
    data = by_whole_wave(data);
    for (int n = 0; n < M * N / wave; n++) {
        int row = element(n) / N, column = element(n) % N;
        data[layout == mem_row_major ? row * stride + column : column * stride + row] = f.share[n];
    }
#ifdef WAVE
    products_by_rocwmma++;
#endif
}

template <unsigned M, unsigned N, unsigned K, typename T, typename Sum, typename A, typename B>
__device__ void mma_sync(fragment<accumulator, M, N, K, Sum>& d, const fragment<matrix_a, M, N, K, T, A>& a,
                         const fragment<matrix_b, M, N, K, T, B>& b, const fragment<accumulator, M, N, K, Sum>& c) {
    constexpr bool is_half = __is_same(T, float16_t) || __is_same(T, bfloat16_t);
    static_assert(__is_same(Sum, int) ? __is_same(T, signed char) && K >= least_i8_depth
                                      : __is_same(Sum, float) && (is_half || (__is_same(T, float) && wave == 64)),
                  "this GPU has no such product");
    for (int n = 0; n < M * N / wave; n++) {
        Sum sum = c.share[n];
        for (int k = 0; k < K; k++) sum += Sum(a.at(element(n) / N, k)) * Sum(b.at(k, element(n) % N));
        d.share[n] = sum;
    }
}
}
