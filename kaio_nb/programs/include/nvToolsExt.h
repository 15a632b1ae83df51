// CUDA 13 has NVTX only under its newer name.

#include <nvtx3/nvToolsExt.h>
