// Pointers that outlive a launch. By C++'s rules each assertion holds, as on any GPU.
#include <assert.h>
#include <stdio.h>

#include <new>

struct Shape {
    __device__ virtual int area() const = 0;
    __device__ virtual ~Shape() {}
};
struct Square : Shape {
    int side;
    __device__ Square(int side) : side(side) {}
    __device__ int area() const override { return side * side; }
};
struct Unit : Shape {
    int size = 1;
    __device__ int area() const override { return size; }
};
struct Link { Link *next; int key; };

__device__ int numbers[4] = {10, 20, 30, 40};
__device__ int *second = numbers + 1;
__device__ const char *names[2] = {"ab", "cd"};
__device__ Link last = {nullptr, 7}, first = {&last, 0};
__device__ int ticket() { static int count; return ++count; }

__global__ void compare(int **held, int *array, int *out) {
    out[0] = *held == array + 3;
    out[1] = *held - array;
    out[2] = (size_t)array >> 20 & 0xffff;
    printf("%p\n", array);
}
__global__ void build(Shape **shapes, void *room, const char **text, int *out) {
    shapes[0] = new Square(3);
    shapes[1] = new (room) Unit;
    *text = "hi";
    *out = ticket();
}
__global__ void use(Shape **shapes, const char **text, int *out) {
    out[0] = shapes[0]->area() + 10 * shapes[1]->area();
    out[1] = (*text)[1];
    out[2] = ticket();
    out[3] = *second + first.next->key;
    printf("%s%*d%*d|\n", names[threadIdx.x + 1], 5, -10, -3, 6);
}
__global__ void destroy(Shape *shape, int *out) {
    unsigned place, count;
    asm("mov.u32 %0, %%smid;" : "=r"(place));
    asm("mov.u32 %0, %%nsmid;" : "=r"(count));
    *out = shape->area() + (place < count);
    delete shape;
}

template <class T> T *managed(int n) {
    T *m;
    cudaMallocManaged(&m, n * sizeof(T));
    return m;
}

int main() {
    int *out = managed<int>(4), *array, **held = managed<int *>(1);
    cudaMalloc(&array, 64);
    *held = array + 3;
    compare<<<1, 1>>>(held, array, out);
    cudaDeviceSynchronize();
    printf("%p\n", array);
    assert(out[0] == 1 && out[1] == 3 && out[2] == ((size_t)array >> 20 & 0xffff));

    Shape **shapes = managed<Shape *>(2);
    const char **text = managed<const char *>(1);
    build<<<1, 1>>>(shapes, array, text, out);
    use<<<1, 1>>>(shapes, text, out);
    cudaDeviceSynchronize();
    assert(out[0] == 19 && out[1] == 'i' && out[2] == 2 && out[3] == 27);
    destroy<<<1, 1>>>(shapes[0], out);
    cudaDeviceSynchronize();
    assert(*out == 10);
}
