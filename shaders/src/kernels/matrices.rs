//! Which of a device's cooperative matrices the kernels use.

use heapwise_backend::DType;

use super::matmul::has_tile;
use crate::launch::Launch;
use crate::{Capabilities, MatrixShape};

/// The side that the tiles were chosen for.
const USUAL_SIDE: usize = 16;

/// A product `[m, k] × [k, n]` of f16 factors with f32 sums, and the threads that share it.
#[derive(Clone, Copy)]
pub(crate) struct Matrices {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub subgroup: usize,
    shape: MatrixShape,
}

impl Matrices {
    /// `None` if no kernel can use the device's. Tiles are laid out for one size of subgroup.
    pub fn of(device: &Capabilities) -> Option<Self> {
        let subgroup = device.subgroups.filter(|sizes| sizes.min == sizes.max)?.min as usize;
        if !device.shader_f16 || device.browser || device.custom_matrices_only {
            return None;
        }
        let offered = device.matrices.iter().map(|&shape| {
            let [m, n, k] = [shape.m, shape.n, shape.k].map(|side| side as usize);
            Self { m, n, k, subgroup, shape }
        });
        let distance = |side: usize| side.ilog2().abs_diff(USUAL_SIDE.ilog2());
        offered
            .filter(|own| own.are_usable(device))
            .min_by_key(|own| distance(own.m) + distance(own.n) + distance(own.k))
    }

    fn are_usable(self, device: &Capabilities) -> bool {
        let Self { m, n, k, subgroup, shape } = self;
        (shape.input, shape.accumulator) == (DType::F16, DType::F32)
            // Workgroup memory is filled eight elements at a time.
            && [m, n, k].iter().all(|side| side.is_power_of_two() && (8..=64).contains(side))
            && subgroup >= m
            // lavapipe crashes where its subgroups are wider than its matrices.
            && (!device.software || subgroup == m)
            && has_tile(device, self)
    }

    /// Whether the device has sums of this shape in f16 too.
    pub fn have_half_sums(self, device: &Capabilities) -> bool {
        device.matrices.contains(&MatrixShape { accumulator: DType::F16, ..self.shape })
    }

    pub fn configure(self, launch: &mut Launch) {
        launch.shader.subgroups = true;
        launch.shader.matrices = Some(self.shape);
    }
}
