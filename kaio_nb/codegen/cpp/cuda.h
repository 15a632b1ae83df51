// What only CUDA has.

// The warp adds a @ b.T to sums. Each is a tile of 16 by 16 that begins at `start`.
template <typename T, typename Sum>
$inline void kaio_mma(const T* a, const T* b, Sum* sums, int start) {
    a += start, b += start, sums += start;
#if __CUDA_ARCH__ >= 800
    using namespace nvcuda::wmma;
    using Factor = typename kaio_factor<T>::type;
    constexpr int depth = sizeof(T) == 4 ? 8 : 16;
    fragment<matrix_a, 16, 16, depth, Factor, row_major> left;
    fragment<matrix_b, 16, 16, depth, Factor, col_major> right;
    fragment<accumulator, 16, 16, depth, Sum> total;
    load_matrix_sync(total, sums, 16, mem_row_major);
    for (int k = 0; k < 16; k += depth) {
        load_matrix_sync(left, a + k, 16);
        load_matrix_sync(right, b + k, 16);
        mma_sync(total, left, right, total);
    }
    store_matrix_sync(sums, total, 16, mem_row_major);
#else
    for (int at = kaio_lane_id<32>(); at < 256; at += 32)
        for (int k = 0; k < 16; k++)
            sums[at] += Sum(a[at / 16 * 16 + k]) * Sum(b[at % 16 * 16 + k]);
#endif
}

template <typename T> struct kaio_factor { using type = T; };
#if __CUDA_ARCH__ >= 800
template <> struct kaio_factor<float> { using type = nvcuda::wmma::precision::tf32; };
#endif
