// What SPIR-V can say of cooperative matrices and WGSL cannot. `spirv/extend.rs` gives these functions their meaning.

// Forbids the unrolling of the loop that calls it, whose copies would crowd the instruction cache.
fn keep_rolled() {}

// A thread's own elements of a matrix. Which they are is the driver's choice. NVIDIA's keeps a matrix in memory if
// it is used so and also lives from one turn of a loop to the next.
fn element_count(matrix: Sums) -> u32 {
    var count: u32;
    return count;
}

fn element_of(matrix: ptr<function, Sums>, index: u32) -> f32 {
    var place: f32;
    return place;
}

fn set_element(matrix: ptr<function, Sums>, index: u32, value: f32) {
    var place: f32;
    place = value;
}

// Element by element.
fn times(a: Sums, b: Sums) -> Sums {
    return a + b;
}

#if half_sums
alias HalfSums = coop_mat{{ "8x8" if matrices.k == 8 else "16x16" }}<f16, C>;

fn narrowed(matrix: Sums) -> HalfSums {
    var rounded: HalfSums;
    return rounded;
}
#endif
