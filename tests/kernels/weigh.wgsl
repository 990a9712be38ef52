// weigh: sums[r] = the number of row r + the sum of x[r, c] * weights[c], and tally[r, 0..3] += 1.
//
// A thread takes a row. The bytes of tally are added to as whole words, the last one too.

struct Constants { first: u32, rows: u32, columns: u32 }

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> weights: array<f32>;
@group(0) @binding(2) var<storage, read_write> sums: array<f32>;
@group(0) @binding(3) var<storage, read_write> tally: array<u32>;
var<immediate> constants: Constants;

@compute @workgroup_size(32)
fn weigh(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x;
    if row >= arrayLength(&sums) {
        return;
    }
    var sum = f32(constants.first + row);
    for (var c = 0u; c < constants.columns; c++) {
        sum += x[row * constants.columns + c] * weights[c];
    }
    sums[row] = sum;
    if row < arrayLength(&tally) {
        tally[row] += 0x01010101;
    }
}
