#pragma once
#include "stand_in.h"

struct __half { _Float16 value; };
inline float __half2float(__half x) { return x.value; }
inline __half __float2half(float x) { return {_Float16(x)}; }
inline unsigned short __half_as_ushort(__half x) { return bits_as<unsigned short>(x); }
inline __half __ushort_as_half(unsigned short x) { return bits_as<__half>(x); }
