// sum_words: each thread sums 8 vectors of x, which lie a block apart. sums[b] is that of the first
// thread of block b, or of any whose words are not all 1. The grid has no spare thread.

extern "C" __global__ void sum_words(const uint4* x, unsigned* sums) {
    unsigned sum = 0;
#pragma unroll
    for (unsigned i = 0; i < 8; i++) {
        const uint4 v = x[(blockIdx.x * 8 + i) * 256 + threadIdx.x];
        sum += v.x + v.y + v.z + v.w;
    }
    if (threadIdx.x == 0 || sum != 32) sums[blockIdx.x] = sum;
}
