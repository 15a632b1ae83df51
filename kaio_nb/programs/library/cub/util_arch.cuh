// CUB's blocks pass each other a status and a value in one access of up to 16 bytes. Ours are
// indivisible only up to 8, and CUB has a slower way, with fences, for what does not fit.

#pragma once
#define largest_atomic_message_size kaio_message_size_of_a_gpu
#include_next <cub/util_arch.cuh>
#undef largest_atomic_message_size

CUB_NAMESPACE_BEGIN
namespace detail { inline constexpr int largest_atomic_message_size = 8; }
CUB_NAMESPACE_END
