// The half of the course kernels that is in CUDA C.

__global__ void naive_matmul(const float *a, const float *b, float *out, int m, int n, int depth) {
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < m && col < n) {
        float total = 0;
        for (int k = 0; k < depth; ++k) total += a[row * depth + k] * b[k * n + col];
        out[row * n + col] = total;
    }
}

__global__ void box_filter(const float *a, float *out, int radius, int h, int w) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (col < w && row < h) {
        float total = 0;
        int count = 0;
        for (int dy = -radius; dy <= radius; ++dy) {
            for (int dx = -radius; dx <= radius; ++dx) {
                int y = row + dy, x = col + dx;
                if (y >= 0 && y < h && x >= 0 && x < w) {
                    total += a[y * w + x];
                    ++count;
                }
            }
        }
        out[row * w + col] = total / count;
    }
}

__global__ void sparse_rows(const int *starts, const int *columns, const float *values,
                            const float *x, float *out, int rows) {
    unsigned int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows) {
        float total = 0;
        for (unsigned int i = starts[row]; i < starts[row + 1]; ++i)
            total += values[i] * x[columns[i]];
        out[row] = total;
    }
}

__global__ void grayscale(const unsigned char *rgb, unsigned char *out, int h, int w) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (col < w && row < h) {
        int at = row * w + col;
        unsigned char r = rgb[3 * at], g = rgb[3 * at + 1], b = rgb[3 * at + 2];
        out[at] = 0.25f * r + 0.625f * g + 0.125f * b;
    }
}

__global__ void search(const float *sorted, const float *keys, int *out, int size, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float key = keys[i];
    int low = 0, high = size;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (sorted[middle] < key) low = middle + 1;
        else high = middle;
    }
    out[i] = low;
}

__global__ void strided_add(const float *x, const float *y, float *out, int n) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    int stride = blockDim.x * gridDim.x;
    for (int i = index; i < n; i += stride) out[i] = x[i] + y[i];
}
