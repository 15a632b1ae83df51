// CUB's blocks pass each other a status and a value in one access of up to 16 bytes. Ours are
// indivisible only up to 8, so this has CUB take its other way, with fences, for what is larger.

#pragma once
#include <cub/thread/thread_load.cuh>
#include <cub/thread/thread_store.cuh>
#include <cub/util_device.cuh>
#include <cub/util_type.cuh>
#include <cub/warp/warp_reduce.cuh>

CUB_NAMESPACE_BEGIN
namespace detail {
inline constexpr int kaio_message_size = 8;
template <class T> struct kaio_is_short {
    static constexpr bool value = is_primitive<T>::value && sizeof(T) < kaio_message_size;
};
}
CUB_NAMESPACE_END

#define largest_atomic_message_size kaio_message_size
#define is_primitive kaio_is_short
#include_next <cub/agent/single_pass_scan_operators.cuh>
#undef is_primitive
#undef largest_atomic_message_size
