// The algorithms of our kernels, tuned for PoCL: size_t indices, restrict pointers, constant group
// sizes, unrolled loops, and a branch for groups that are wholly in range. There are no bounds
// checks. Where ours use a warp, these use local memory. The sizes follow the arguments.

#define IN(type) global const type* restrict
#define OUT(type) global type* restrict
#define BLOCK 256
#define TILE 16
#define UNROLL _Pragma("unroll")
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define WHOLE(axis, n) ((get_group_id(axis) + 1) * get_local_size(axis) <= (n))
#define SUM(a, b) ((a) + (b))

// Leaves the group's result in parts[0].
#define REDUCE(parts, value, combine)                            \
    parts[t] = value;                                            \
    SYNC;                                                        \
    UNROLL for (size_t step = BLOCK / 2; step; step /= 2) {      \
        if (t < step) parts[t] = combine(parts[t], parts[t + step]); \
        SYNC;                                                    \
    }

#define EACH_COLUMN(statement)                                    \
    for (size_t start = 0; start < width; start += BLOCK) {       \
        size_t j = start + t;                                     \
        if (start + BLOCK <= width || j < width) statement;       \
        SYNC;                                                     \
    }

// The whole group takes the loop together, so that PoCL can vectorise across it.
#define GRID_STRIDE(n, ...)                                                                     \
    for (size_t at = get_group_id(0) * get_local_size(0); at < (n); at += get_global_size(0)) { \
        size_t i = at + get_local_id(0);                                                        \
        if (at + get_local_size(0) <= (n) || i < (n)) __VA_ARGS__                               \
        SYNC;                                                                                   \
    }

void add_float(global float* total, float term) {
    volatile global int* bits = (volatile global int*)total;
    int seen;
    do seen = *bits;
    while (atomic_cmpxchg(bits, seen, as_int(as_float(seen) + term)) != seen);
}

kernel void saxpy(IN(float) x, OUT(float) out, float a, ulong n) {
    size_t i = get_global_id(0);
    if (WHOLE(0, n)) out[i] += a * x[i];
    else if (i < n) out[i] += a * x[i];
}

kernel void transpose(IN(float) a, OUT(float) out, ulong h, ulong w) {
    local float tile[32][33];
    size_t tx = get_local_id(0), ty = get_local_id(1);
    size_t left = get_group_id(0) * 32, top = get_group_id(1) * 32;
    bool whole = left + 32 <= w && top + 32 <= h;
    UNROLL for (size_t k = 0; k < 32; k += 8)
        if (whole || (top + ty + k < h && left + tx < w))
            tile[ty + k][tx] = a[(top + ty + k) * w + left + tx];
    SYNC;
    UNROLL for (size_t k = 0; k < 32; k += 8)
        if (whole || (left + ty + k < w && top + tx < h))
            out[(left + ty + k) * h + top + tx] = tile[tx][ty + k];
}

kernel void stencil(IN(float) a, OUT(float) out, ulong h, ulong w) {
    size_t x = get_global_id(0), y = get_global_id(1), at = y * w + x;
    if (get_group_id(0) && get_group_id(1) && WHOLE(0, w - 1) && WHOLE(1, h - 1))
        out[at] = 0.25f * (a[at - w] + a[at + w] + a[at - 1] + a[at + 1]);
    else if (0 < y && y < h - 1 && 0 < x && x < w - 1)
        out[at] = 0.25f * (a[at - w] + a[at + w] + a[at - 1] + a[at + 1]);
}

kernel void blur(IN(float) a, OUT(float) out, ulong h, ulong w) {
    long x = get_global_id(0), y = get_global_id(1);
    float total = 0;
    if (get_group_id(0) && get_group_id(1) && WHOLE(0, w - 2) && WHOLE(1, h - 2)) {
        UNROLL for (long dy = -2; dy < 3; dy++)
            UNROLL for (long dx = -2; dx < 3; dx++) total += a[(y + dy) * w + x + dx];
        out[y * w + x] = total / 25;
    } else if (y < h && x < w) {
        for (long dy = -2; dy < 3; dy++)
            for (long dx = -2; dx < 3; dx++)
                total += a[clamp(y + dy, 0L, (long)h - 1) * w + clamp(x + dx, 0L, (long)w - 1)];
        out[y * w + x] = total / 25;
    }
}

kernel void reduction(IN(float) x, OUT(float) out, ulong n) {
    local float parts[BLOCK];
    size_t t = get_local_id(0);
    parts[t] = 0;
    GRID_STRIDE(n, parts[t] += x[i];)
    REDUCE(parts, parts[t], SUM)
    if (t == 0) add_float(out, parts[0]);
}

kernel void scan(IN(int) x, OUT(int) out, ulong n) {
    // Zeros in front of each copy save a branch in every step.
    local int sums[2][2 * BLOCK];
    size_t t = get_local_id(0), i = get_global_id(0), from = 0;
    sums[0][t] = sums[1][t] = 0;
    sums[0][BLOCK + t] = WHOLE(0, n) || i < n ? x[i] : 0;
    SYNC;
    UNROLL for (size_t step = 1; step < BLOCK; step *= 2, from ^= 1) {
        sums[from ^ 1][BLOCK + t] = sums[from][BLOCK + t] + sums[from][BLOCK + t - step];
        SYNC;
    }
    if (WHOLE(0, n) || i < n) out[i] = sums[from][BLOCK + t];
}

kernel void histogram(IN(int) x, OUT(int) out, ulong n) {
    local int bins[256];
    size_t t = get_local_id(0);
    bins[t] = 0;
    SYNC;
    GRID_STRIDE(n, atomic_add(&bins[x[i]], 1);)
    atomic_add(&out[t], bins[t]);
}

kernel void softmax(IN(float) a, OUT(float) out, ulong width) {
    local float tops[BLOCK], totals[BLOCK];
    size_t t = get_local_id(0), row = get_group_id(0) * width;
    tops[t] = -INFINITY;
    totals[t] = 0;
    EACH_COLUMN(tops[t] = fmax(tops[t], a[row + j]))
    REDUCE(tops, tops[t], fmax)
    EACH_COLUMN(totals[t] += exp(a[row + j] - tops[0]))
    REDUCE(totals, totals[t], SUM)
    EACH_COLUMN(out[row + j] = exp(a[row + j] - tops[0]) / totals[0])
}

kernel void matmul(IN(float) a, IN(float) b, OUT(float) out, ulong m, ulong n, ulong depth) {
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    size_t tx = get_local_id(0), ty = get_local_id(1);
    size_t col = get_global_id(0), row = get_global_id(1);
    bool whole = WHOLE(0, n) && WHOLE(1, m) && depth % TILE == 0;
    float total = 0;
    for (size_t start = 0; start < depth; start += TILE) {
        if (whole) {
            a_tile[ty][tx] = a[row * depth + start + tx];
            b_tile[ty][tx] = b[(start + ty) * n + col];
        } else {
            a_tile[ty][tx] = row < m && start + tx < depth ? a[row * depth + start + tx] : 0;
            b_tile[ty][tx] = start + ty < depth && col < n ? b[(start + ty) * n + col] : 0;
        }
        SYNC;
        UNROLL for (size_t k = 0; k < TILE; k++) total += a_tile[ty][k] * b_tile[k][tx];
        SYNC;
    }
    if (whole || (row < m && col < n)) out[row * n + col] = total;
}

kernel void mandelbrot(OUT(int) out, float step, int limit, ulong h, ulong w) {
    size_t x = get_global_id(0), y = get_global_id(1);
    if (y >= h || x >= w) return;
    float cr = (int)x * step - 2.0f, ci = (int)y * step - 1.5f, zr = 0, zi = 0;
    int n = 0;
    for (; n < limit && zr * zr + zi * zi < 4.0f; n++) {
        float real = zr * zr - zi * zi + cr;
        zi = 2.0f * zr * zi + ci;
        zr = real;
    }
    out[y * w + x] = n;
}

kernel void nbody(IN(float) p, OUT(float) out, ulong n) {
    size_t i = get_global_id(0);
    if (i >= n) return;
    float x = p[4 * i], y = p[4 * i + 1], z = p[4 * i + 2], ax = 0, ay = 0, az = 0;
    for (size_t j = 0; j < n; j++) {
        float dx = p[4 * j] - x, dy = p[4 * j + 1] - y, dz = p[4 * j + 2] - z;
        float r = rsqrt(dx * dx + dy * dy + dz * dz + 0.01f), pull = p[4 * j + 3] * r * r * r;
        ax += dx * pull;
        ay += dy * pull;
        az += dz * pull;
    }
    out[3 * i] = ax;
    out[3 * i + 1] = ay;
    out[3 * i + 2] = az;
}

kernel void gather(IN(float) table, IN(int) picks, OUT(float) out, ulong rows, ulong n) {
    size_t i = get_global_id(0);
    if (!WHOLE(0, n) && i >= n) return;
    float total = 0;
    for (size_t j = 0; j < rows; j++) total += table[picks[j * n + i]];
    out[i] = total;
}

kernel void lookup(IN(float) table, IN(int) codes, OUT(float) out, ulong n) {
    size_t i = get_global_id(0);
    if (WHOLE(0, n)) out[i] = table[codes[i]];
    else if (i < n) out[i] = table[codes[i]];
}

kernel void life(IN(uchar) cells, OUT(uchar) out, ulong h, ulong w) {
    size_t x = get_global_id(0), y = get_global_id(1);
    if (y >= h || x >= w) return;
    int around = 0;
    UNROLL for (int dy = -1; dy < 2; dy++)
        UNROLL for (int dx = -1; dx < 2; dx++)
            if (dy || dx) around += cells[(uint)(y + dy + h) % (uint)h * w + (uint)(x + dx + w) % (uint)w];
    out[y * w + x] = around == 3 || (around == 2 && cells[y * w + x] == 1);
}

kernel void options(IN(float) price, IN(float) years, OUT(float) out, ulong n) {
    GRID_STRIDE(n, {
        float spread = 0.3f * sqrt(years[i]);
        float d = (log(price[i] / 20.0f) + 0.065f * years[i]) / spread;
        float held = 0.5f + 0.5f * erf(d * 0.70710678f);
        float paid = 0.5f + 0.5f * erf((d - spread) * 0.70710678f);
        out[i] = price[i] * held - 20.0f * exp(-0.02f * years[i]) * paid;
    })
}

kernel void matvec(IN(float) a, IN(float) x, OUT(float) out, ulong h, ulong w) {
    size_t row = get_global_id(0);
    if (!WHOLE(0, h) && row >= h) return;
    float total = 0;
    for (size_t j = 0; j < w; j++) total += a[row * w + j] * x[j];
    out[row] = total;
}

kernel void rotate_image(IN(float) a, OUT(float) out, float c, float s, ulong h, ulong w) {
    size_t x = get_global_id(0), y = get_global_id(1);
    if (!(WHOLE(0, w) && WHOLE(1, h)) && (y >= h || x >= w)) return;
    float across = (int)x - 0.5f * (int)w, down = (int)y - 0.5f * (int)h, value = 0;
    float u = c * across - s * down + 0.5f * (int)w, v = s * across + c * down + 0.5f * (int)h;
    if (0 <= u && u < (int)w - 1 && 0 <= v && v < (int)h - 1) {
        int left = u, top = v;
        size_t at = top * w + left;
        float p = u - left, q = v - top;
        float upper = (1 - p) * a[at] + p * a[at + 1];
        float lower = (1 - p) * a[at + w] + p * a[at + w + 1];
        value = (1 - q) * upper + q * lower;
    }
    out[y * w + x] = value;
}

kernel void dot_product(IN(float) x, IN(float) y, OUT(float) out, ulong n) {
    local float parts[BLOCK];
    size_t t = get_local_id(0);
    parts[t] = 0;
    GRID_STRIDE(n, parts[t] += x[i] * y[i];)
    REDUCE(parts, parts[t], SUM)
    if (t == 0) add_float(out, parts[0]);
}

kernel void naive_matmul(IN(float) a, IN(float) b, OUT(float) out, int m, int n, int depth) {
    size_t col = get_global_id(0), row = get_global_id(1);
    if (!(WHOLE(0, n) && WHOLE(1, m)) && (row >= m || col >= n)) return;
    float total = 0;
    for (size_t k = 0; k < depth; k++) total += a[row * depth + k] * b[k * n + col];
    out[row * n + col] = total;
}

kernel void box_filter(IN(float) a, OUT(float) out, int radius, int h, int w) {
    long col = get_global_id(0), row = get_global_id(1);
    if (col >= w || row >= h) return;
    float total = 0;
    int count = 0;
    for (long y = row - radius; y <= row + radius; y++)
        for (long x = col - radius; x <= col + radius; x++)
            if (y >= 0 && y < h && x >= 0 && x < w) total += a[y * w + x], count++;
    out[row * w + col] = total / count;
}

kernel void sparse_rows(IN(int) starts, IN(int) columns, IN(float) values, IN(float) x,
                        OUT(float) out, int rows) {
    size_t row = get_global_id(0);
    if (!WHOLE(0, rows) && row >= rows) return;
    float total = 0;
    for (size_t i = starts[row]; i < starts[row + 1]; i++) total += values[i] * x[columns[i]];
    out[row] = total;
}

kernel void grayscale(IN(uchar) rgb, OUT(uchar) out, int h, int w) {
    size_t col = get_global_id(0), row = get_global_id(1), at = row * w + col;
    if (WHOLE(0, w) && WHOLE(1, h))
        out[at] = 0.25f * rgb[3 * at] + 0.625f * rgb[3 * at + 1] + 0.125f * rgb[3 * at + 2];
    else if (col < w && row < h)
        out[at] = 0.25f * rgb[3 * at] + 0.625f * rgb[3 * at + 1] + 0.125f * rgb[3 * at + 2];
}

kernel void search(IN(float) sorted, IN(float) keys, OUT(int) out, int size, int n) {
    size_t i = get_global_id(0);
    if (!WHOLE(0, n) && i >= n) return;
    float key = keys[i];
    size_t low = 0, high = size;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (sorted[middle] < key) low = middle + 1;
        else high = middle;
    }
    out[i] = low;
}

kernel void strided_add(IN(float) x, IN(float) y, OUT(float) out, int n) {
    GRID_STRIDE(n, out[i] = x[i] + y[i];)
}
