// The kernels of kernels.py, as a careful CUDA programmer would write them: restrict pointers,
// 32-bit indices, block sizes as constants, and no bounds checks. The sizes follow the arguments.

#define KERNEL extern "C" __global__ void
#define IN(type) const type* __restrict__
#define OUT(type) type* __restrict__

constexpr unsigned ALL = 0xffffffffu;
constexpr int BLOCK = 256, WARPS = BLOCK / 32, TILE = 16;

KERNEL saxpy(IN(float) x, OUT(float) out, float a, int n) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i < n) out[i] += a * x[i];
}

KERNEL transpose(IN(float) a, OUT(float) out, int h, int w) {
    __shared__ float tile[32][33];
    int tx = threadIdx.x, ty = threadIdx.y, left = blockIdx.x * 32, top = blockIdx.y * 32;
    for (int k = 0; k < 32; k += 8)
        if (top + ty + k < h && left + tx < w) tile[ty + k][tx] = a[(top + ty + k) * w + left + tx];
    __syncthreads();
    for (int k = 0; k < 32; k += 8)
        if (left + ty + k < w && top + tx < h) out[(left + ty + k) * h + top + tx] = tile[tx][ty + k];
}

KERNEL stencil(IN(float) a, OUT(float) out, int h, int w) {
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y, at = y * w + x;
    if (0 < y && y < h - 1 && 0 < x && x < w - 1)
        out[at] = 0.25f * (a[at - w] + a[at + w] + a[at - 1] + a[at + 1]);
}

KERNEL blur(IN(float) a, OUT(float) out, int h, int w) {
    int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
    if (y >= h || x >= w) return;
    float total = 0;
    for (int dy = -2; dy < 3; dy++)
        for (int dx = -2; dx < 3; dx++)
            total += a[min(max(y + dy, 0), h - 1) * w + min(max(x + dx, 0), w - 1)];
    out[y * w + x] = total / 25;
}

KERNEL reduction(IN(float) x, OUT(float) out, int n) {
    float total = 0;
    for (int i = blockIdx.x * BLOCK + threadIdx.x; i < n; i += gridDim.x * BLOCK) total += x[i];
    for (int distance = 16; distance; distance /= 2) total += __shfl_down_sync(ALL, total, distance);
    if (threadIdx.x % 32 == 0) atomicAdd(out, total);
}

KERNEL scan(IN(int) x, OUT(int) out, int n) {
    __shared__ int sums[WARPS];
    int i = blockIdx.x * BLOCK + threadIdx.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    int total = i < n ? x[i] : 0;
    for (int distance = 1; distance < 32; distance *= 2) {
        int below = __shfl_up_sync(ALL, total, distance);
        if (lane >= distance) total += below;
    }
    if (lane == 31) sums[warp] = total;
    __syncthreads();
    for (int k = 0; k < WARPS - 1; k++) total += k < warp ? sums[k] : 0;
    if (i < n) out[i] = total;
}

KERNEL histogram(IN(int) x, OUT(int) out, int n) {
    __shared__ int bins[256];
    bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * BLOCK + threadIdx.x; i < n; i += gridDim.x * BLOCK)
        atomicAdd(&bins[x[i]], 1);
    __syncthreads();
    atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}

template <class Combine>
__device__ float block_reduce(float value, float* parts, Combine combine) {
    for (int distance = 16; distance; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL, value, distance));
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    value = parts[0];
    for (int k = 1; k < WARPS; k++) value = combine(value, parts[k]);
    return value;
}

KERNEL softmax(IN(float) a, OUT(float) out, int width) {
    __shared__ float tops[WARPS], totals[WARPS];
    a += blockIdx.x * width;
    out += blockIdx.x * width;
    float top = __int_as_float(0xff800000), total = 0;
    for (int j = threadIdx.x; j < width; j += BLOCK) top = fmaxf(top, a[j]);
    top = block_reduce(top, tops, [](float p, float q) { return fmaxf(p, q); });
    for (int j = threadIdx.x; j < width; j += BLOCK) total += expf(a[j] - top);
    total = block_reduce(total, totals, [](float p, float q) { return p + q; });
    for (int j = threadIdx.x; j < width; j += BLOCK) out[j] = expf(a[j] - top) / total;
}

KERNEL matmul(IN(float) a, IN(float) b, OUT(float) out, int m, int n, int depth) {
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int col = blockIdx.x * TILE + tx, row = blockIdx.y * TILE + ty;
    float total = 0;
    for (int start = 0; start < depth; start += TILE) {
        a_tile[ty][tx] = row < m && start + tx < depth ? a[row * depth + start + tx] : 0;
        b_tile[ty][tx] = start + ty < depth && col < n ? b[(start + ty) * n + col] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++) total += a_tile[ty][k] * b_tile[k][tx];
        __syncthreads();
    }
    if (row < m && col < n) out[row * n + col] = total;
}

KERNEL mandelbrot(OUT(int) out, float step, int limit, int h, int w) {
    int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
    if (y >= h || x >= w) return;
    float cr = x * step - 2.0f, ci = y * step - 1.5f, zr = 0, zi = 0;
    int n = 0;
    for (; n < limit && zr * zr + zi * zi < 4.0f; n++) {
        float real = zr * zr - zi * zi + cr;
        zi = 2.0f * zr * zi + ci;
        zr = real;
    }
    out[y * w + x] = n;
}

KERNEL nbody(IN(float) p, OUT(float) out, int n) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i >= n) return;
    float x = p[4 * i], y = p[4 * i + 1], z = p[4 * i + 2], ax = 0, ay = 0, az = 0;
    for (int j = 0; j < n; j++) {
        float dx = p[4 * j] - x, dy = p[4 * j + 1] - y, dz = p[4 * j + 2] - z;
        float r = rsqrtf(dx * dx + dy * dy + dz * dz + 0.01f), pull = p[4 * j + 3] * r * r * r;
        ax += dx * pull;
        ay += dy * pull;
        az += dz * pull;
    }
    out[3 * i] = ax;
    out[3 * i + 1] = ay;
    out[3 * i + 2] = az;
}

KERNEL gather(IN(float) table, IN(int) picks, OUT(float) out, int rows, int n) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i >= n) return;
    float total = 0;
    for (int j = 0; j < rows; j++) total += table[picks[j * n + i]];
    out[i] = total;
}
