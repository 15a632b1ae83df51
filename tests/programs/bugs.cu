// Each scenario is a host program with one bug, at the line whose comment names its finding.
// One with no such comment is correct, though it looks like one of the others.
#include <assert.h>
#include <cublas_v2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <map>
#include <string>
#include <vector>

std::map<std::string, void (*)()> scenarios;
#define SCENARIO(name) void name(); bool has_##name = (scenarios[#name] = name); void name()
const auto H2D = cudaMemcpyHostToDevice, D2H = cudaMemcpyDeviceToHost;
const int N = 4096;

struct Node { int key; Node *next; };
struct Matrix { int rows; float *data; };
__constant__ float mask[9];

__global__ void fill(float *x, int n, int first = 0, int step = 1) {
    int i = first + step * (blockIdx.x * blockDim.x + threadIdx.x);
    if (i < n) x[i] = i;
}
__global__ void twice(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
__global__ void count(int *total) { atomicAdd(total, 1); }
__global__ void hello() { printf("hello\n"); }
__global__ void sum_list(Node *node, int *total) { for (; node; node = node->next) *total += node->key; }
__global__ void sum_range(const float *begin, const float *end, float *total) {
    *total = end - begin;
    while (begin != end) *total += *begin++;
}

float *floats(int n = N) {
    float *d;
    cudaMalloc(&d, n * sizeof(float));
    cudaMemset(d, 0, n * sizeof(float));
    return d;
}
template <class T = float> T *managed(int n = N) {
    T *m;
    cudaMallocManaged(&m, n * sizeof(T));
    return m;
}
float *pinned() {
    float *p;
    cudaMallocHost(&p, N * sizeof(float));
    return p;
}
cudaStream_t stream(unsigned flags = 0) {
    cudaStream_t s;
    cudaStreamCreateWithFlags(&s, flags);
    return s;
}

SCENARIO(host_pointer_to_a_kernel) {
    std::vector<float> h(N);
    fill<<<16, 256>>>(h.data(), N);  // host-pointer
}

__global__ void first_of(Matrix *m, float *out) {
    *out = m->data[0];  // out-of-bounds in shallow_copy
}
SCENARIO(shallow_copy) {
    float h[4] = {};
    Matrix m = {4, h}, *d;
    cudaMalloc(&d, sizeof m);
    cudaMemcpy(d, &m, sizeof m, H2D);
    first_of<<<1, 1>>>(d, floats());
}

SCENARIO(deep_copy) {
    float *data = floats(), out;
    Matrix m = {4, data + 3}, *d;
    fill<<<16, 256>>>(data, N);
    cudaMalloc(&d, sizeof m);
    cudaMemcpy(d, &m, sizeof m, H2D);
    first_of<<<1, 1>>>(d, data);
    cudaMemcpy(&out, data, sizeof out, D2H);
    assert(out == 3);
}

SCENARIO(long_managed_list) {
    Node *head = nullptr;
    for (int key = 1; key <= 300; key++) head = new (managed<Node>(1)) Node{key, head};
    int *total = managed<int>(1);
    for (int round = 1; round <= 2; round++) {
        sum_list<<<1, 1>>>(head, total);
        cudaDeviceSynchronize();
        assert(*total == 45150 * round + round - 1);
        head->key++;
    }
}

SCENARIO(two_pointers_into_one_array) {
    float *x = managed(), *total = managed(1);
    x[2] = 10, x[4] = 20, x[5] = 40;
    sum_range<<<1, 1>>>(x + 2, x + 5, total);
    cudaDeviceSynchronize();
    assert(*total == 33);
}

__global__ void step(int *total, int k, float scale) { *total += k * scale + k * k; }
SCENARIO(numbers_that_change_at_each_launch) {
    int *total = managed<int>(1), expected = 0;
    for (int k = -20; k < 20; k++) {
        step<<<1, 1>>>(total, 30 * k, k);
        expected += 30 * k * k + 900 * k * k;
    }
    cudaDeviceSynchronize();
    assert(*total == expected);
}

SCENARIO(device_pointer_on_the_host) {
    float *d = floats();
    printf("%f\n", d[3]);  // device-pointer
}

SCENARIO(device_pointer_to_memcpy) {
    float h[8], *d = floats();
    size_t bytes = sizeof h + (d == h);
    memcpy(h, d, bytes);  // device-pointer
}

SCENARIO(allocating_into_device_memory) {
    Matrix *d;
    cudaMalloc(&d, sizeof *d);
    cudaMalloc(&d->data, 16);  // device-pointer
}

SCENARIO(allocation_in_elements) {
    float *few;
    cudaMalloc(&few, N);  // size-in-elements
    fill<<<16, 256>>>(few, N);
}

SCENARIO(allocation_in_elements_before_a_copy) {
    float h[N] = {}, *few;
    cudaMalloc(&few, N);  // size-in-elements
    cudaMemcpy(few, h, sizeof h, H2D);
}

SCENARIO(copy_in_elements) {
    float *h = (float *)malloc(N * sizeof(float)), *d = floats();
    cudaMemcpy(h, d, N, D2H);  // size-in-elements
}

SCENARIO(memset_in_elements) {
    float *d = floats();
    cudaMemset(d, 0, N);  // size-in-elements
}

SCENARIO(symbol_in_elements) {
    float h[9] = {};
    cudaMemcpyToSymbol(mask, h, 9);  // size-in-elements
}

SCENARIO(copy_in_quarters) {
    float h[N], *d = floats();
    for (int at = 0; at < N; at += N / 4) cudaMemcpy(h + at, d + at, N, D2H);
}

SCENARIO(wrong_direction) {
    float h[N] = {}, *d = floats();
    cudaMemcpy(h, d, sizeof h, H2D);  // wrong-direction
}

SCENARIO(copy_past_the_device_array) {
    float h[N] = {}, *d = floats();
    cudaMemcpy(d + 1, h, sizeof h, H2D);  // bad-copy
}

SCENARIO(copy_past_the_heap_block) {
    std::vector<float> h(N - 1);
    cudaMemcpy(h.data(), floats(), N * sizeof(float), D2H);  // bad-copy
}

SCENARIO(copy_past_the_stack_array) {
    float h[8], *d = floats();
    cudaMemcpy(h, d, N * sizeof(float), D2H);  // bad-copy
}

SCENARIO(copy_to_the_pointer_itself) {
    float *h = new float[N], *d = floats();
    cudaMemcpy(&h, d, N * sizeof(float), D2H);  // bad-copy
}

SCENARIO(copy_of_all_rows_by_the_first) {
    int n = 4 + !floats();
    float h[64][64], sized_at_run_time[n], *d = floats();
    cudaMemcpy(h[0], d, sizeof h, D2H);
    cudaMemcpy(&h[0][0], d, sizeof h, D2H);
    cudaMemcpy(sized_at_run_time, d, sizeof sized_at_run_time, D2H);
}

SCENARIO(launch_after_free) {
    float *d = floats();
    cudaFree(d);
    fill<<<16, 256>>>(d, N);  // use-after-free
}

SCENARIO(copy_after_free) {
    float h[4], *d = floats();
    cudaFree(d);
    floats();
    cudaMemcpy(h, d, sizeof h, D2H);  // use-after-free
}

SCENARIO(host_read_after_free) {
    float *m = managed();
    cudaFree(m);
    printf("%f\n", m[0]);  // use-after-free
}

SCENARIO(double_free) {
    float *d = floats();
    cudaFree(d);
    cudaFree(d);  // bad-free
}

SCENARIO(unread_illegal_launch) {
    fill<<<1, N>>>(floats(), N);  // bad-launch
    cudaDeviceSynchronize();
}

SCENARIO(illegal_launch_that_is_handled) {
    fill<<<1, N>>>(floats(), N);
    assert(cudaGetLastError() != cudaSuccess);
}

SCENARIO(managed_read_before_waiting) {
    float *m = managed();
    fill<<<16, 256>>>(m, N);
    printf("%f\n", m[N - 1]);  // unwaited
}

SCENARIO(input_changed_before_waiting) {
    float *m = managed();
    twice<<<16, 256>>>(m, floats(), N);
    m[7] = 1;  // unwaited
}

SCENARIO(host_uses_the_other_half) {
    float *m = managed(), *input = managed();
    twice<<<8, 256>>>(input, m, N / 2);
    for (int i = N / 2; i < N; i++) m[i] = 1 + input[i - N / 2];
    cudaDeviceSynchronize();
    assert(m[0] == 0 && m[N - 1] == 1);
}

SCENARIO(harmless_read_and_then_a_race) {
    float *m = managed();
    fill<<<8, 256>>>(m, N / 2);
    float last = m[N - 1];
    printf("%f\n", last + m[0]);  // unwaited
}

SCENARIO(async_copy_read_before_waiting) {
    float *p = pinned();
    cudaMemcpyAsync(p, floats(), N * sizeof(float), D2H, stream());
    printf("%f\n", p[0]);  // unwaited
}

SCENARIO(result_saved_before_waiting) {
    float *m = managed();
    fill<<<16, 256>>>(m, N);
    size_t saved = fwrite(m, sizeof(float), N, tmpfile());  // unwaited
    assert(saved == N);
}

SCENARIO(waiting_for_the_wrong_stream) {
    float *m = managed();
    cudaStream_t a = stream(), b = stream();
    fill<<<16, 256, 0, a>>>(m, N);
    cudaStreamSynchronize(b);
    printf("%f\n", m[1]);  // unwaited
}

SCENARIO(async_copy_to_pageable_memory) {
    float h[N], *d = floats();
    fill<<<16, 256>>>(d, N);
    cudaMemcpyAsync(h, d, sizeof h, D2H, stream());
    assert(h[5] == 5);
}

SCENARIO(time_read_before_waiting) {
    cudaEvent_t start, stop;
    float ms;
    cudaEventCreate(&start), cudaEventCreate(&stop), cudaEventRecord(start);
    fill<<<16, 256>>>(floats(), N);
    cudaEventRecord(stop);
    cudaEventElapsedTime(&ms, start, stop);  // unwaited
}

SCENARIO(prints_never_waited_for) {
    hello<<<1, 1>>>();  // unwaited
}

SCENARIO(race_between_kernels) {
    float *x = floats(), *y = floats();
    fill<<<16, 256, 0, stream()>>>(x, N);
    twice<<<16, 256, 0, stream()>>>(x, y, N);  // stream-race
}

SCENARIO(race_with_a_copy) {
    float *x = floats(), *p = pinned();
    fill<<<16, 256, 0, stream()>>>(x, N);
    cudaMemcpyAsync(p, x + 100, 4, D2H, stream());  // stream-race
}

SCENARIO(race_with_the_default_stream) {
    float h[4], *x = floats();
    cudaDeviceSynchronize();
    fill<<<16, 256, 0, stream(cudaStreamNonBlocking)>>>(x, N);
    cudaMemcpy(h, x, sizeof h, D2H);  // stream-race
}

SCENARIO(chunks_that_overlap) {
    float *x = floats();
    for (int at : {0, N / 2 - 1})
        fill<<<8, 256, 0, stream()>>>(x + at, N / 2);  // stream-race
}

SCENARIO(streams_that_keep_apart) {
    float *x = floats(), *y = floats(), *p = pinned();
    int *total = managed<int>(1);
    for (int part : {0, 1}) {
        cudaStream_t s = stream();
        fill<<<8, 256, 0, s>>>(x, N, part, 2);
        count<<<1, 1, 0, s>>>(total);
        fill<<<8, 256, 0, s>>>(y + part * N / 2, N / 2);
        cudaMemcpyAsync(p + part * N / 2, y + part * N / 2, N / 2 * sizeof(float), D2H, s);
    }
    cudaDeviceSynchronize();
    assert(*total == 2 && p[N - 1] == N / 2 - 1);
}

SCENARIO(streams_that_an_event_orders) {
    float *x = floats(), *y = managed();
    cudaStream_t a = stream(), b = stream();
    cudaEvent_t filled;
    cudaEventCreate(&filled);
    fill<<<16, 256, 0, a>>>(x, N);
    cudaEventRecord(filled, a);
    cudaStreamWaitEvent(b, filled);
    twice<<<16, 256, 0, b>>>(x, y, N);
    while (cudaStreamQuery(b) == cudaErrorNotReady) {}
    assert(y[3] == 6);
}

SCENARIO(registered_memory) {
    std::vector<float> h(N);
    cudaHostRegister(h.data(), N * sizeof(float), cudaHostRegisterMapped);
    fill<<<16, 256>>>(h.data(), N);
    cudaDeviceSynchronize();
    assert(h[9] == 9);
    cudaHostUnregister(h.data());
}

__global__ void accumulate(float *total) {
    atomicAdd(total, 1);  // uninitialized in sum_never_cleared
}
SCENARIO(sum_never_cleared) {
    float *total, h;
    cudaMalloc(&total, sizeof h);
    accumulate<<<1, 8>>>(total);
    cudaMemcpy(&h, total, sizeof h, D2H);
    printf("%g\n", h);
}

__global__ void scatter(const int *places, float *out) {
    out[places[threadIdx.x]] = threadIdx.x;  // race in race_on_the_second_input
}
SCENARIO(race_on_the_second_input) {
    int *places = managed<int>(2);
    float *out = floats(2);
    for (int second : {1, 0}) {
        places[1] = second;
        scatter<<<1, 2>>>(places, out);
        cudaDeviceSynchronize();
    }
}

__global__ void count_below(const float *x, float limit, float *total) {
    if (x[threadIdx.x] < limit) *total += 1;  // race in race_on_the_second_limit, race_on_new_data
}
SCENARIO(race_on_the_second_limit) {
    float *x = floats(2), *total = floats(1);
    for (float limit : {0.f, 1.f}) count_below<<<1, 2>>>(x, limit, total);
}

SCENARIO(race_on_new_data) {
    float *x = managed(2), *total = floats(1);
    for (float value : {2.f, 0.f}) {
        x[0] = x[1] = value;
        count_below<<<1, 2>>>(x, 1, total);
        cudaDeviceSynchronize();
    }
}

SCENARIO(more_limits_than_are_checked) {
    float *x = floats(2), *total = floats(1);
    for (int k = 0; k < 100; k++) count_below<<<1, 2>>>(x, -k, total);
    for (int k = 0; k < 100; k++) twice<<<1, 2>>>(x, x, 2);
}

__global__ void keep(int **cell, int step) {
    if (step == 0) *cell = new int(1);
    if (step == 1) delete *cell;
    if (step == 2) **cell = 2;  // out-of-bounds in deleted_by_an_earlier_kernel
}
SCENARIO(deleted_by_an_earlier_kernel) {
    int **cell = managed<int *>(1);
    for (int step : {0, 1, 2}) keep<<<1, 1>>>(cell, step);
}

SCENARIO(slips_of_the_pen) {
    float *h = (float *)calloc(N, sizeof(float)), *d = floats();
    std::vector<float> v(N);
    size_t bytes = N * sizeof(float); cudaMemcpy(d, &v, bytes, H2D);  // bad-copy
    cudaMemcpy(h, d, sizeof(d), D2H);  // bad-copy
    cudaMemcpy(&d, h, bytes, H2D);  // wrong-direction
    free(d);  // bad-free
    delete[] pinned();  // bad-free
    fill<<<1, 9>>>(mask, 9);  // host-pointer
}

SCENARIO(calls_that_fail_unseen) {
    float *d = floats(), one = 1;
    cublasHandle_t blas;
    cublasCreate(&blas);
    cublasSgemv(blas, CUBLAS_OP_N, 8, 4, &one, d, 2, d, 1, &one, d + 64, 1);  // bad-call
    cublasStatus_t status =
        cublasSgemv(blas, CUBLAS_OP_N, 8, 4, &one, d, 2, d, 1, &one, d + 64, 1);
    assert(status == CUBLAS_STATUS_INVALID_VALUE);
    cudaDeviceReset();
    cudaFree(d);  // bad-free
}

SCENARIO(parts_on_purpose) {
    float h[N / 4], *d = floats();
    void *raw;
    cudaMalloc(&raw, 256);
    cudaMemset(raw, 0, 256);
    fill<<<1, 32>>>(d, 100);
    cudaMemcpy(h, d, N, D2H);
    cudaMemcpy(h, raw, 64, D2H);
}

SCENARIO(results_never_written) {
    float h[N], *never, *d = floats();
    cudaMalloc(&never, sizeof h);
    cudaMemcpy(h, never, sizeof h, D2H);
    fill<<<1, 32>>>(d, N + 1);
    cudaMemcpy(h, d, sizeof h, D2H);
}

__global__ void past_the_row(float *out) {
    __shared__ float tile[4][4];
    tile[0][threadIdx.x] = 1;  // out-of-bounds in kernel_checked_as_written
    __syncthreads();
    out[threadIdx.x] = tile[0][0];
}
SCENARIO(kernel_checked_as_written) { past_the_row<<<1, 5>>>(floats(5)); }

SCENARIO(null_pointer_on_the_host) {
    int *volatile nothing = nullptr;
    *nothing = 1;  // crash
}

SCENARIO(failed_host_assertion) {
    assert(N < 0);  // crash
}

SCENARIO(host_division_by_zero) {
    volatile int zero = 0;
    printf("%d\n", N / zero);  // crash
}

int deeper(int n) { return deeper(n + 1) + 1; }  // crash in stack_overflow
SCENARIO(stack_overflow) { deeper(0); }

int main(int argc, char **argv) { scenarios.at(argv[1])(); }
