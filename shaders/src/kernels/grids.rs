//! Gives kernels the points of the IQ formats in a buffer. As a shader's constants, they would be read by one
//! thread at a time.

use heapwise_backend::{Codes, DType};
use minijinja::Value;

use super::{Launcher, THREADS};
use crate::launch::Launch;

/// The kernel that fills such a buffer. A plan needs it once for each format.
pub const FILL: &str = "primitives/grid_points";
/// The scratch buffers before this one are the steps' own.
const FIRST_SCRATCH: usize = 2;

impl Launcher<'_> {
    /// Binds the grids of a launch's operands, and gives the launches that fill them.
    pub(super) fn bind_grids(&mut self, launch: &mut Launch) -> Vec<Launch> {
        let grids = DType::QUANTIZED.iter().filter_map(|dtype| match &dtype.blocks()?.codes {
            Codes::Grid(grid) => Some((dtype.name(), grid.points)),
            _ => None,
        });
        let mut fills = Vec::new();
        for (index, (format, points)) in grids.enumerate() {
            if launch.shader.operands.iter().any(|operand| operand.format == format) {
                let table = self.scratch(FIRST_SCRATCH + index, DType::U32, &[points.len()]);
                launch.input(format!("{format}_points"), &table, 1);
                let mut fill = Launch::flat(FILL, THREADS, points.len());
                let words = points.iter().map(|&point| u32::from_le_bytes(point));
                fill.set("points", Value::from_iter(words)).output("out", &table, 1);
                fills.push(fill);
            }
        }
        fills
    }
}
