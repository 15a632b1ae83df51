// The algorithms of kernels.py, tuned for PoCL: size_t indices, restrict pointers, constant group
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
    // A loop that the whole group takes together, so that PoCL can vectorise across it.
    parts[t] = 0;
    for (size_t start = get_group_id(0) * BLOCK; start < n; start += get_global_size(0)) {
        if (start + BLOCK <= n || start + t < n) parts[t] += x[start + t];
        SYNC;
    }
    REDUCE(parts, parts[t], SUM)
    if (t == 0) {
        volatile global int* total = (volatile global int*)out;
        int seen;
        do seen = *total;
        while (atomic_cmpxchg(total, seen, as_int(as_float(seen) + parts[0])) != seen);
    }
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
    for (size_t start = get_group_id(0) * BLOCK; start < n; start += get_global_size(0)) {
        if (start + BLOCK <= n || start + t < n) atomic_add(&bins[x[start + t]], 1);
        SYNC;
    }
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
