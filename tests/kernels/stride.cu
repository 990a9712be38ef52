// stride: y[i] += 3 i + 1 for every i below count, whatever the size of the grid.

extern "C" __global__ void stride(unsigned* y, unsigned count) {
    const unsigned threads = gridDim.x * blockDim.x;
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += threads) {
        y[i] += 3 * i + 1;
    }
}
