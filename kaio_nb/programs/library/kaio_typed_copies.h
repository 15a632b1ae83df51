// cudaMemcpy takes void pointers. These overloads first tell the runtime what the arguments' types
// know: the size of an element, and of an array on the stack.

#pragma once
#ifdef __cplusplus

extern "C" void kaioDescribeCopy(size_t element, size_t to_bytes, size_t from_bytes);

namespace kaio_copy {
template <class T, class = void> struct size { enum : size_t { value = 1 }; };
template <class T> struct size<T, decltype(void(sizeof(T)))> { enum : size_t { value = sizeof(T) }; };
template <> struct size<void> { enum : size_t { value = 1 }; };
template <> struct size<const void> { enum : size_t { value = 1 }; };

// For a pointer, `bytes` is that of one element, which is the whole of `&variable`.
template <class T> struct operand {};
template <class T> struct operand<T &> : operand<T> {};
template <class T> struct operand<T *const> : operand<T *> {};
template <class T> struct operand<T *> {
    enum : size_t { element = size<T>::value, bytes = size<T>::value };
};
template <class T, size_t N> struct operand<T[N]> {
    enum : size_t { element = sizeof(T), bytes = sizeof(T[N]) };
};
template <class T, size_t N, size_t M> struct operand<T[N][M]> {
    enum : size_t { element = operand<T[M]>::element, bytes = sizeof(T[N][M]) };
};

template <class To, class From> void describe() {
    const size_t to = operand<To>::element, from = operand<From>::element;
    kaioDescribeCopy(to == 1 ? from : from == 1 || from == to ? to : 1,
                     operand<To>::bytes, operand<From>::bytes);
}
}

#define KAIO_POINTERS \
    class To, class From, size_t = kaio_copy::operand<To>::bytes + kaio_copy::operand<From>::bytes

template <KAIO_POINTERS>
inline cudaError_t cudaMemcpy(To &&to, From &&from, size_t n, cudaMemcpyKind kind) {
    void *a = to;
    const void *b = from;
    return kaio_copy::describe<To, From>(), cudaMemcpy(a, b, n, kind);
}

template <KAIO_POINTERS>
inline cudaError_t cudaMemcpyAsync(To &&to, From &&from, size_t n, cudaMemcpyKind kind, cudaStream_t s = 0) {
    void *a = to;
    const void *b = from;
    return kaio_copy::describe<To, From>(), cudaMemcpyAsync(a, b, n, kind, s);
}

template <class To, size_t = kaio_copy::operand<To>::bytes>
inline cudaError_t cudaMemset(To &&to, int value, size_t n) {
    void *a = to;
    return kaio_copy::describe<To, To>(), cudaMemset(a, value, n);
}

#undef KAIO_POINTERS
#endif
