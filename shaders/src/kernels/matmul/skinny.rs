//! The product of a batch of rows with weights that are read once, on cooperative matrices.

use std::ops::RangeInclusive;

use heapwise_backend::Linear;

use super::{Tiling, Transposed, has_spans, start, weights};
use crate::kernels::skinny::Wanted;
use crate::kernels::{Launcher, shape};
use crate::launch::Launch;

/// With fewer rows a matvec reads the weights once, and with more the tiles of a GEMM are full.
const ROWS: RangeInclusive<usize> = 5..=32;
/// Fewer weights stay in the cache, where a matvec can afford to read them again.
const MIN_WEIGHTS: usize = 1 << 23;

impl Launcher<'_> {
    pub(super) fn skinny_gemm(&self, linear: &Linear) -> Option<Launch> {
        let ([_, m, k], matrices) = (shape(&linear.x), self.matrices_for(linear)?);
        let height: usize = weights(linear).map(|weight| weight.shape[1]).sum();
        let narrowest_tiles = height / (2 * matrices.n);
        let pays = match self.capabilities.software {
            true => m > 8,
            false => height * k >= MIN_WEIGHTS && 3 * narrowest_tiles >= self.units(),
        };
        if !ROWS.contains(&m) || !pays || !weights(linear).all(|own| own.has_aligned_rows(8)) {
            return None;
        }
        // Wider tiles share more of x, once there are enough of them.
        let across = if narrowest_tiles >= 4 * self.units() { 2 } else { 1 };
        let is_packed = weights(linear).all(has_spans);
        // With few tiles, a lone subgroup on each of a unit's schedulers would mostly wait for its own results.
        let is_shallow = is_packed
            && linear.gate.is_none()
            && narrowest_tiles <= self.units() << usize::from(self.capabilities.checks_loads);
        let subgroups = if is_packed && !is_shallow { 4 } else { 8 };
        let wanted = Wanted { rows: m, across, along: subgroups / across, is_shallow };
        let tile = self.skinny(matrices, weights(linear), linear.gate.as_ref(), wanted)?;
        let tiling = Tiling {
            threads: tile.threads(),
            rows: tile.rows(),
            columns: tile.weight_rows() >> usize::from(linear.gate.is_some()),
            in_lanes: tile.piece,
            out_lanes: 4,
        };
        let mut launch = start("matmul/skinny", linear, None, &tiling, Transposed::default());
        tile.configure(&mut launch, k);
        Some(launch)
    }
}
