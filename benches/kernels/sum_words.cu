// sum_words: sums[i] is the sum of 32 vectors of x, which lie a block apart.
// The grid has no spare thread.

extern "C" __global__ void sum_words(const uint4* x, unsigned* sums) {
    unsigned sum = 0;
#pragma unroll 8
    for (unsigned i = 0; i < 32; i++) {
        const uint4 v = x[(blockIdx.x * 32 + i) * 256 + threadIdx.x];
        sum += v.x + v.y + v.z + v.w;
    }
    sums[blockIdx.x * 256 + threadIdx.x] = sum;
}
