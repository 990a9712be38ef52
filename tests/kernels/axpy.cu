// axpy: y[i] += scale * x[i], with a thread for each i below count.

extern "C" __global__ void __launch_bounds__(64)
axpy(const float* __restrict__ x, float* __restrict__ y, float scale, unsigned count) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] += scale * x[i];
}

struct Constants { float scale; unsigned count; };

// The same under a mangled name, with the constants as one struct.
template <class T> __global__ void generic(const T* x, T* y, Constants constants) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < constants.count) y[i] += constants.scale * x[i];
}
