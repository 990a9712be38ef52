// axpy: y[i] += scale * x[i], with a thread for each i. The grid has no spare thread.

extern "C" __global__ void axpy(const float* x, float* y, float scale) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] += scale * x[i];
}
