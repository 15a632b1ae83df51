// The kernels of a first course in CUDA C.

#define TILE 16
#define RADIUS 2
#define BLOCK 128
#define BINS 26

__constant__ float mask[2 * RADIUS + 1][2 * RADIUS + 1];

__global__ void vector_add(const float *a, const float *b, float *c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}

__global__ void greyscale(const unsigned char *rgb, unsigned char *grey, int width, int height) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (col < width && row < height) {
        int pixel = row * width + col;
        grey[pixel] = 0.25f * rgb[3 * pixel] + 0.625f * rgb[3 * pixel + 1] + 0.125f * rgb[3 * pixel + 2];
    }
}

__global__ void blur(const unsigned char *in, unsigned char *out, int width, int height) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (col >= width || row >= height) return;
    int total = 0, count = 0;
    for (int r = row - 1; r <= row + 1; ++r)
        for (int c = col - 1; c <= col + 1; ++c)
            if (r >= 0 && r < height && c >= 0 && c < width) {
                total += in[r * width + c];
                ++count;
            }
    out[row * width + col] = total / count;
}

__global__ void matmul(const float *a, const float *b, float *c, int m, int n, int k) {
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < m && col < n) {
        float sum = 0;
        for (int j = 0; j < k; ++j) sum += a[row * k + j] * b[j * n + col];
        c[row * n + col] = sum;
    }
}

__global__ void tiled_matmul(const float *a, const float *b, float *c, int m, int n, int k) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, col = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < k; start += TILE) {
        a_tile[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0.0f;
        b_tile[y][x] = col < n && start + y < k ? b[(start + y) * n + col] : 0.0f;
        __syncthreads();  // the tiles are full
        for (int j = 0; j < TILE; ++j) sum += a_tile[y][j] * b_tile[j][x];
        __syncthreads();  // the tiles are used
    }
    if (row < m && col < n) c[row * n + col] = sum;
}

__global__ void convolve(const float *in, float *out, int width, int height) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= height || col >= width) return;
    float sum = 0;
    for (int dy = 0; dy <= 2 * RADIUS; ++dy)
        for (int dx = 0; dx <= 2 * RADIUS; ++dx) {
            int r = row + dy - RADIUS, c = col + dx - RADIUS;
            if (r >= 0 && r < height && c >= 0 && c < width) sum += mask[dy][dx] * in[r * width + c];
        }
    out[row * width + col] = sum;
}

// Each block of 8 x 8 x 8 threads computes the 6 x 6 x 6 points inside its tile.
__global__ void stencil(const float *in, float *out, unsigned n) {
    __shared__ float tile[8][8][8];
    unsigned x = threadIdx.x, y = threadIdx.y, z = threadIdx.z;
    unsigned i = blockIdx.z * 6 + z, j = blockIdx.y * 6 + y, k = blockIdx.x * 6 + x;
    if (i < n && j < n && k < n) tile[z][y][x] = in[(i * n + j) * n + k];
    __syncthreads();
    bool inside = x >= 1 && x < 7 && y >= 1 && y < 7 && z >= 1 && z < 7;
    if (inside && i < n - 1 && j < n - 1 && k < n - 1)
        out[(i * n + j) * n + k] = tile[z - 1][y][x] + tile[z + 1][y][x] + tile[z][y - 1][x] +
                                   tile[z][y + 1][x] + tile[z][y][x - 1] + tile[z][y][x + 1] -
                                   6 * tile[z][y][x];
}

__global__ void histogram(const char *text, unsigned length, unsigned *counts) {
    __shared__ unsigned mine[BINS];
    for (unsigned bin = threadIdx.x; bin < BINS; bin += blockDim.x) mine[bin] = 0;
    __syncthreads();
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < length; i += blockDim.x * gridDim.x) {
        int letter = text[i] - 'a';
        if (letter >= 0 && letter < BINS) atomicAdd(&mine[letter], 1);
    }
    __syncthreads();
    for (unsigned bin = threadIdx.x; bin < BINS; bin += blockDim.x)
        if (mine[bin]) atomicAdd(&counts[bin], mine[bin]);
}

__global__ void sum_interleaved(const int *in, int *total, int n) {
    extern __shared__ int partial[];
    unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    partial[t] = i < n ? in[i] : 0;
    for (unsigned stride = 1; stride < blockDim.x; stride *= 2) {
        __syncthreads();
        if (t % (2 * stride) == 0) partial[t] += partial[t + stride];
    }
    if (t == 0) atomicAdd(total, partial[0]);
}

__global__ void sum_halving(const int *in, int *total, int n) {
    __shared__ int partial[BLOCK];
    unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    partial[t] = i < n ? in[i] : 0;
    __syncthreads();
    for (unsigned stride = blockDim.x / 2; stride > 0; stride >>= 1) {
        if (t < stride) partial[t] += partial[t + stride];
        __syncthreads();
    }
    if (t == 0) atomicAdd(total, partial[0]);
}

__device__ int warp_sum(int value) {
    for (int offset = warpSize / 2; offset > 0; offset /= 2)
        value += __shfl_down_sync(0xffffffff, value, offset);
    return value;
}

__global__ void sum_shuffling(const int *in, int *total, int n) {
    int sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) sum += in[i];
    sum = warp_sum(sum);
    if (threadIdx.x % warpSize == 0) atomicAdd(total, sum);
}

// Two buffers take turns, so the pointers are chosen at run time.
__device__ int block_scan(int value) {
    __shared__ int even[BLOCK], odd[BLOCK];
    int *from = even, *to = odd, t = threadIdx.x;
    from[t] = value;
    for (int stride = 1; stride < blockDim.x; stride *= 2) {
        __syncthreads();
        to[t] = t >= stride ? from[t] + from[t - stride] : from[t];
        int *swap = from;
        from = to;
        to = swap;
    }
    return from[t];
}

__global__ void scan(const int *in, int *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    int sum = block_scan(i < n ? in[i] : 0);
    if (i < n) out[i] = sum;
}

// How many of the first k merged elements come from a.
__device__ int co_rank(int k, const int *a, int m, const int *b, int n) {
    int low = max(0, k - n), high = min(k, m);
    while (low < high) {
        int i = (low + high) / 2;
        if (a[i] <= b[k - i - 1]) low = i + 1;
        else high = i;
    }
    return low;
}

__global__ void merge(const int *a, int m, const int *b, int n, int *c) {
    int threads = blockDim.x * gridDim.x, share = (m + n + threads - 1) / threads;
    int k = min((blockIdx.x * blockDim.x + threadIdx.x) * share, m + n), end = min(k + share, m + n);
    int i = co_rank(k, a, m, b, n), j = k - i;
    while (k < end) c[k++] = j == n || (i < m && a[i] <= b[j]) ? a[i++] : b[j++];
}

__global__ void radix_step(const unsigned *in, unsigned *out, int n, int shift) {
    __shared__ int ones;
    int t = threadIdx.x;
    unsigned key = t < n ? in[t] : 0, bit = key >> shift & 1;
    int before = block_scan(bit) - bit;
    if (t == blockDim.x - 1) ones = before + bit;
    __syncthreads();
    if (t < n) out[bit ? n - ones + before : t - before] = key;
}

struct Csr {
    int rows;
    const int *starts, *columns;
    const float *values;
};

__global__ void spmv(Csr a, const float *x, float *y) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < a.rows) {
        float sum = 0;
        for (int j = a.starts[row]; j < a.starts[row + 1]; ++j) sum += a.values[j] * x[a.columns[j]];
        y[row] = sum;
    }
}

__global__ void bfs_step(const int *starts, const int *targets, unsigned *level, const int *frontier,
                         int size, int *next, int *next_size, unsigned depth) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    for (int edge = starts[frontier[i]]; edge < starts[frontier[i] + 1]; ++edge)
        if (atomicCAS(&level[targets[edge]], 0xffffffffu, depth) == 0xffffffffu)
            next[atomicAdd(next_size, 1)] = targets[edge];
}
