// What HIP lacks.

struct kaio_bf16 { unsigned short bits; };

$inline unsigned short kaio_bf16_as_ushort(kaio_bf16 x) { return x.bits; }

$inline kaio_bf16 kaio_ushort_as_bf16(unsigned short bits) { return {bits}; }

$inline float kaio_bf16_to_float(kaio_bf16 x) { return __uint_as_float(unsigned(x.bits) << 16); }

// Rounds to nearest even.
$inline kaio_bf16 kaio_float_to_bf16(float x) {
    unsigned bits = __float_as_uint(x);
    return {(unsigned short)(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

// Adds to one half of the word that holds the element.
$inline __half kaio_atomic_add(__half* element, __half x) {
    unsigned byte = ($u64)element & 2, shift = 8 * byte;
    unsigned* word = (unsigned*)((char*)element - byte);
    for (unsigned old = *(volatile unsigned*)word;;) {
        __half before = __ushort_as_half(old >> shift);
        unsigned sum = __half_as_ushort(__float2half(__half2float(before) + __half2float(x)));
        unsigned seen = atomicCAS(word, old, (old & ~(0xffffu << shift)) | sum << shift);
        if (seen == old) return before;
        old = seen;
    }
}

// A vote among some of a wave's lanes.
$inline $u64 kaio_ballot($u64 members, bool vote) {
    return __ballot(vote) & members;
}

// The value in another lane, or the caller's own if that lane has ended.
template <typename T> $inline T kaio_shuffle($u64 members, T value, int lane) {
    T other = __shfl(value, lane);
    return kaio_ballot(members, true) >> lane & 1 ? other : value;
}

// A wave runs in lockstep, so only its memory accesses need ordering.
$inline void kaio_sync_warp([[maybe_unused]] $u64 members = ~0ull) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
