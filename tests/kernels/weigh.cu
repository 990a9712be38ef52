// weigh: sums[r] = the number of row r + the sum of x[r, c] * weights[c], and tally[r, 0..3] += 1.

struct Rows { unsigned first, count; };

extern "C" __global__ void weigh(const float* x, const float* weights, float* sums,
                                 unsigned char* tally, Rows rows, unsigned columns) {
    const unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows.count) return;
    float sum = rows.first + row;
    for (unsigned c = 0; c < columns; c++) sum += x[row * columns + c] * weights[c];
    sums[row] = sum;
    for (unsigned c = 0; c < 3; c++) tally[3 * row + c] += 1;
}
