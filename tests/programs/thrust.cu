// The standard library on the host is the oracle.
#include <assert.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>

#include <algorithm>
#include <numeric>
#include <vector>

int main() {
    std::vector<int> h(20000), out(h.size());
    for (size_t i = 0; i < h.size(); i++) h[i] = i * 7919 % 1000;
    thrust::device_vector<int> d = h;
    assert(thrust::reduce(d.begin(), d.end()) == std::accumulate(h.begin(), h.end(), 0));
    thrust::sort(d.begin(), d.end());
    thrust::inclusive_scan(d.begin(), d.end(), d.begin());
    thrust::copy(d.begin(), d.end(), out.begin());
    std::sort(h.begin(), h.end());
    std::partial_sum(h.begin(), h.end(), h.begin());
    assert(out == h);

    // CUB's blocks would pass these sums on in 16 bytes at once.
    thrust::device_vector<long long> wide(1 << 18, 1ll << 32);
    thrust::inclusive_scan(wide.begin(), wide.end(), wide.begin());
    assert(wide.back() == 1ll << 50);
}
