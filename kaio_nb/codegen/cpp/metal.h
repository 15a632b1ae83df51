// What Metal lacks.

// A vote among some of a SIMD-group's lanes.
inline uint kaio_ballot(uint members, bool vote) {
    return uint(simd_vote::vote_t(simd_ballot(vote))) & members;
}

// The value in another lane, or the caller's own if that lane has ended.
template <typename T> inline T kaio_shuffle(uint members, T value, int lane) {
    uint2 halves = as_type<uint2>(ulong(value));
    T other = T(as_type<ulong>(simd_shuffle(halves, lane)));
    return kaio_ballot(members, true) >> lane & 1 ? other : value;
}
inline float kaio_shuffle(uint members, float value, int lane) {
    float other = simd_shuffle(value, lane);
    return kaio_ballot(members, true) >> lane & 1 ? other : value;
}

// The lanes run in lockstep, so those that are here need not wait for the other members.
inline void kaio_sync_warp(uint members) {
    simdgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
}

// Metal's own compare-and-swap may fail for no reason.
template <typename Pointer> inline uint kaio_atomic_cas(Pointer word, uint expected, uint next) {
    uint seen = expected;
    while (seen == expected && !atomic_compare_exchange_weak_explicit(
        word, &seen, next, memory_order_relaxed, memory_order_relaxed)) {}
    return seen;
}

// Swaps a float in if the word still holds `old`. If not, `old` becomes what it holds.
template <typename Pointer> inline bool kaio_swap_float(Pointer word, thread uint* old, float x) {
    return atomic_compare_exchange_weak_explicit(
        word, old, as_type<uint>(x), memory_order_relaxed, memory_order_relaxed);
}

template <typename Pointer> inline float kaio_atomic_add(Pointer word, float x) {
    uint old = atomic_load_explicit(word, memory_order_relaxed);
    while (!kaio_swap_float(word, &old, as_type<float>(old) + x)) {}
    return as_type<float>(old);
}

template <typename Pointer> inline float kaio_atomic_min(Pointer word, float x) {
    uint old = atomic_load_explicit(word, memory_order_relaxed);
    while (!kaio_swap_float(word, &old, fmin(as_type<float>(old), x))) {}
    return as_type<float>(old);
}

template <typename Pointer> inline float kaio_atomic_max(Pointer word, float x) {
    uint old = atomic_load_explicit(word, memory_order_relaxed);
    while (!kaio_swap_float(word, &old, fmax(as_type<float>(old), x))) {}
    return as_type<float>(old);
}

// Faults and prints go to a buffer of $WORDS words, which must be zero at first.
struct kaio_status {
    device ulong* words;
    uint3 thread_idx, block_idx, block_dim, grid_dim;
};

template <typename... Values>
inline void kaio_record(kaio_status s, ulong first, int phase, int site, Values... values) {
    const ulong words[] = {0, ulong(values)...};
    device ulong* record = s.words + first;
    ulong blocks = (ulong(s.block_idx.z) * s.grid_dim.y + s.block_idx.y) * s.grid_dim.x;
    record[$SITE] = site;
    record[$BLOCK] = blocks + s.block_idx.x;
    record[$PHASE] = phase;
    record[$THREAD] = (s.thread_idx.z * s.block_dim.y + s.thread_idx.y) * s.block_dim.x + s.thread_idx.x;
    for (int n = 0; n < int(sizeof...(values)); n++) record[$VALUES + n] = words[1 + n];
}

template <typename... Values>
inline void kaio_print(kaio_status s, int phase, int site, Values... values) {
    device atomic_uint* count = (device atomic_uint*)&s.words[$PRINTS];
    uint number = atomic_fetch_add_explicit(count, 1u, memory_order_relaxed);
    if (number < $MAX_PRINTS) kaio_record(s, $FIRST_PRINT + number * $RECORD_WORDS, phase, site, values...);
}

// Records the first fault to arrive. No thread may wait for another here, so there is no lock.
template <typename... Values>
inline void kaio_fault(kaio_status s, int phase, int site, Values... values) {
    device atomic_uint* taken = (device atomic_uint*)&s.words[$LOCK];
    if (atomic_exchange_explicit(taken, 1u, memory_order_relaxed) == 0) {
        kaio_record(s, $FAULT, phase, site, values...);
    }
}

// The SIMD group adds a @ b.T to sums. Each is a tile of 16 by 16 that begins at `start`.
$inline void kaio_mma(
    const threadgroup float* a, const threadgroup float* b, threadgroup float* sums, int start) {
    for (int row = 0; row < 16; row += 8) {
        for (int column = 0; column < 16; column += 8) {
            simdgroup_float8x8 left, right, total;
            simdgroup_load(total, sums + start + 16 * row + column, 16);
            for (int k = 0; k < 16; k += 8) {
                simdgroup_load(left, a + start + 16 * row + k, 16);
                simdgroup_load(right, b + start + 16 * column + k, 16, ulong2(0, 0), true);
                simdgroup_multiply_accumulate(total, left, right, total);
            }
            simdgroup_store(total, sums + start + 16 * row + column, 16);
        }
    }
}
