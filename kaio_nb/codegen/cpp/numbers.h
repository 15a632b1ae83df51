// Arithmetic that C++ leaves undefined, or does otherwise, for every dialect.

// The lowest integer is its own absolute value.
template <typename T> $inline T kaio_abs(T x) {
    return x < 0 ? T(0 - ($u64)x) : x;
}

// The lowest integer divided by -1 wraps.
template <typename T> $inline T kaio_quot(T a, T b) {
    return b == -1 ? T(0 - ($u64)a) : a / b;
}

// The lowest integer divided by -1 leaves 0.
template <typename T> $inline T kaio_rem(T a, T b) {
    return b == -1 ? 0 : a % b;
}

// Python's a // b, which rounds down.
template <typename T> $inline T kaio_floordiv(T a, T b) {
    if (b == 0) return 0;
    if (b < 1 && b + 1 == 0) return T(0 - ($u64)a);
    return a / b - (a % b != 0 && (a < 1) != (b < 1));
}

// Python's a % b, which has the sign of b.
template <typename T> $inline T kaio_mod(T a, T b) {
    if (b == 0 || (b < 1 && b + 1 == 0)) return 0;
    T rest = a % b;
    return rest != 0 && (rest < 1) != (b < 1) ? rest + b : rest;
}

// A count below 0 or past the width gives 0.
template <typename T> $inline T kaio_shl(T x, T count) {
    return ($u64)count < 8 * sizeof(T) ? T(($u64)x << count) : 0;
}

// A count below 0 or past the width gives 0, or the sign.
template <typename T> $inline T kaio_shr(T x, T count) {
    return ($u64)count < 8 * sizeof(T) ? x >> count : x >> (8 * sizeof(T) - 1) >> 1;
}

// Truncates a float to the nearest integer that T has. NaN gives 0.
template <typename T, typename Float> $inline T kaio_saturate(Float x) {
    const T most = T(~($u64)0 >> (64 - 8 * sizeof(T) + (T(-1) < 1))), least = T(~most);
    return x != x ? T(0) : x <= Float(least) ? least : x >= Float(most) ? most : T(x);
}

// Rounds an integer to odd, so that rounding the float to 16 bits is like rounding just once.
template <typename T> $inline float kaio_sticky_float(T x) {
    $u64 size = x < 1 ? 0 - ($u64)x : x, scale = 1;
    for (; size >> 24; scale *= 2) size = size >> 1 | (size & 1);
    return x < 1 && x != 0 ? -float(size * scale) : float(size * scale);
}

// Python's a % b for floats, which has the sign of b.
template <typename Float> $inline Float kaio_float_mod(Float a, Float b) {
    Float rest = fmod(a, b);
    return rest == 0 ? copysign(Float(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// Python's a // b for floats. Taking the remainder off first keeps a / b from rounding up.
template <typename Float> $inline Float kaio_float_floordiv(Float a, Float b) {
    if (b == 0) return a / b;
    Float rest = fmod(a, b), close = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (close == 0) return copysign(Float(0), a / b);
    return floor(close) + (close - floor(close) > Float(0.5f));
}
