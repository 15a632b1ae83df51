// Markers keep what even unoptimised PTX loses. Each leaves an instruction of our own, which
// ptx/instructions/markers.py reads, so this code never reaches a GPU's driver.

#define KAIO_INLINE __host__ __device__ __forceinline__ constexpr

namespace kaio_marker {
// A last subscript that leaves a row only makes a pointer, which may be past the end.
template <class T, bool Last> struct extent { enum : long long { value = -1 }; };
template <class T, size_t N, bool Last> struct extent<T (&)[N], Last> {
    enum : long long { value = Last && extent<T &, false>::value >= 0 ? -1 : (long long)N };
};

template <class T> KAIO_INLINE bool is_scalar() { return !__is_class(T) && !__is_union(T); }
template <bool> struct only {};
template <> struct only<true> { typedef int type; };

// An index that is an object, as of a class's own operator[], passes through untouched.
template <long long Extent, int Mark, int Axis>
__host__ __device__ __forceinline__ void mark_subscript(long long index) {
    asm volatile("kaio_subscript %0, %1, %2, %3;" :: "n"(Mark), "n"(Axis), "l"(index), "n"(Extent));
}
template <long long Extent, int Mark, int Axis, class Index,
          typename only<is_scalar<Index>()>::type = 0>
KAIO_INLINE Index subscript(Index index) {
    if constexpr (Extent >= 0) {
        if (!__builtin_is_constant_evaluated()) mark_subscript<Extent, Mark, Axis>((long long)index);
    }
    return index;
}
template <long long, int, int, class Index, typename only<!is_scalar<Index>()>::type = 0>
KAIO_INLINE const Index &subscript(const Index &index) { return index; }

// `(guard<T>(), v) = unset<T>()` assigns to a scalar, and does nothing to an object.
struct ignore {
    template <class T> KAIO_INLINE ignore operator,(const volatile T &) { return {}; }
    KAIO_INLINE void operator=(int) {}
};
template <class T, bool = is_scalar<T>()> struct kind { typedef void guard; typedef T value; };
template <class T> struct kind<T, false> { typedef ignore guard; typedef int value; };
template <class T, size_t N> struct kind<T[N], true> : kind<T, false> {};

template <int Mark> __host__ __device__ __forceinline__ int mark_unset() {
    int bits;
    asm volatile("kaio_unset %0, %1;" : "=r"(bits) : "n"(Mark));
    return bits;
}
template <class T, int Mark> KAIO_INLINE typename kind<T>::value unset() {
    int bits = 0;
    if constexpr (!__is_class(typename kind<T>::guard)) {
        if (!__builtin_is_constant_evaluated()) bits = mark_unset<Mark>();
    }
    return (typename kind<T>::value)(long long)bits;
}
}

#define KAIO_SUBSCRIPT(mark, axis, last, array, index) \
    kaio_marker::subscript<kaio_marker::extent<decltype(array), last>::value, mark, axis> index
#define KAIO_UNSET(mark, v) \
    *kaio_unset_##mark = ((typename kaio_marker::kind<decltype(v)>::guard(), v) = \
                              kaio_marker::unset<decltype(v), mark>(), nullptr)
