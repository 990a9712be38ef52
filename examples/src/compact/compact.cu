// The kernels of compact.wgsl, in CUDA C++.

extern "C" __global__ void keep(const float* x, float* kept, unsigned* count, unsigned* grid,
                                float threshold, unsigned length) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < length && x[i] > threshold) {
        const unsigned place = atomicAdd(count, 1);
        kept[place] = x[i];
        atomicMax(grid, place / blockDim.x + 1);
    }
}

extern "C" __global__ void root(const unsigned* count, float* kept) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < *count) kept[i] = sqrtf(kept[i]);
}
