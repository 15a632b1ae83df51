// nvcc includes this before the first line of every .cu file.

#include_next <cuda_runtime.h>
#include "kaio_cuda_12.h"
#ifdef KAIO_BREAKPOINT  // as in frontends/cuda_c/prelude.h
#define breakpoint() asm volatile("pmevent 15;")
#endif
#ifdef KAIO_EMULATED
#include <kaio_typed_copies.h>
#endif
