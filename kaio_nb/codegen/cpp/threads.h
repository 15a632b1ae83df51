// What CUDA and HIP spell alike.

// Rounds a double to odd, so that rounding the float to 16 bits is like rounding just once.
$inline float kaio_odd_float(double x) {
    float close = float(x);
    if (close == x || x != x) return close;
    return __uint_as_float((__float_as_uint(close) - (fabsf(close) > fabs(x))) | 1);
}

$inline unsigned kaio_thread_number() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

$inline $u64 kaio_block_number() {
    return (($u64)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}

template <int width> $inline int kaio_lane_id() {
    return kaio_thread_number() % width;
}

// Swaps change(element) in, once nothing has come between, and gives the old element.
template <typename Change> $inline float kaio_atomic_update(float* element, Change change) {
    for (unsigned old = *(volatile unsigned*)element;;) {
        unsigned next = __float_as_uint(change(__uint_as_float(old)));
        unsigned seen = next == old ? old : atomicCAS((unsigned*)element, old, next);
        if (seen == old) return __uint_as_float(old);
        old = seen;
    }
}
template <typename Change> $inline double kaio_atomic_update(double* element, Change change) {
    for ($u64 old = *(volatile $u64*)element;;) {
        $u64 next = __double_as_longlong(change(__longlong_as_double(old)));
        $u64 seen = next == old ? old : atomicCAS(($u64*)element, old, next);
        if (seen == old) return __longlong_as_double(old);
        old = seen;
    }
}

template <typename Float> $inline Float kaio_atomic_min(Float* element, Float x) {
    return kaio_atomic_update(element, [=](Float old) { return fmin(old, x); });
}

template <typename Float> $inline Float kaio_atomic_max(Float* element, Float x) {
    return kaio_atomic_update(element, [=](Float old) { return fmax(old, x); });
}

// Fills in a record of the status buffer, for the host to format.
template <typename... Values>
$inline void kaio_record(volatile $u64* record, int phase, int site, Values... values) {
    const $u64 words[] = {0, ($u64)values...};
    record[$SITE] = site;
    record[$BLOCK] = kaio_block_number();
    record[$PHASE] = phase;
    record[$THREAD] = kaio_thread_number();
    for (int n = 0; n < int(sizeof...(values)); n++) record[$VALUES + n] = words[1 + n];
}

template <typename... Values>
__device__ __noinline__ void kaio_print($u64* status, int phase, int site, Values... values) {
    $u64 number = atomicAdd(&status[$PRINTS], 1ull);
    if (number >= $MAX_PRINTS) return;
    kaio_record(status + $FIRST_PRINT + number * $RECORD_WORDS, phase, site, values...);
}

// Packs block, phase and thread in 34, 20 and 10 bits. The lowest gets the largest rank.
$inline $u64 kaio_rank(int phase, unsigned thread) {
    $u64 block = min(kaio_block_number(), 0x3fffffffeull);
    return ~(block << 30 | min(unsigned(phase), 0xfffffu) << 10 | thread);
}

// Whether to end the thread: after an interrupt, or a fault that makes its work pointless.
// What a waiting thread waits for may then never come.
$inline bool kaio_is_stopped(volatile $u64* status, int phase, bool waiting) {
    $u64 rank = status[$RANK];
    return status[$INTERRUPT] || (rank && (waiting || kaio_rank(phase, 0) < rank));
}

// Records a fault, unless a lower thread has one.
template <typename... Values>
__device__ __noinline__ void kaio_fault($u64* status, int phase, int site, Values... values) {
    volatile $u64* words = status;
    $u64 rank = kaio_rank(phase, kaio_thread_number());
    if (rank <= words[$RANK] || rank <= atomicMax(&status[$RANK], rank)) return;
    // Only the lowest thread so far goes on asking, so lanes in lockstep cannot block each other.
    for (bool done = false; !done && rank == words[$RANK];) {
        done = atomicCAS(&status[$LOCK], 0ull, 1ull) == 0;
        if (done) {
            __threadfence();
            if (rank == words[$RANK]) kaio_record(status + $FAULT, phase, site, values...);
            __threadfence();
            atomicExch(&status[$LOCK], 0ull);
        }
    }
}
