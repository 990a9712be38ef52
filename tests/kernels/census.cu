// census: counts the threads in seen[0], and keeps the highest x, y and z of one, plus 1, in the rest.

extern "C" __global__ void census(unsigned* seen) {
    atomicAdd(seen, 1);
    atomicMax(seen + 1, blockIdx.x * blockDim.x + threadIdx.x + 1);
    atomicMax(seen + 2, blockIdx.y * blockDim.y + threadIdx.y + 1);
    atomicMax(seen + 3, blockIdx.z * blockDim.z + threadIdx.z + 1);
}
