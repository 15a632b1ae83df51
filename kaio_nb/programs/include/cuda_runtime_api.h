#include_next <cuda_runtime_api.h>
#include "kaio_cuda_12.h"
