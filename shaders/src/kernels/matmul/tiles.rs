//! Products with many rows. In each kernel every tile sums along k in the same order, so the engine
//! may choose among them by time without changing a bit of the result.

use heapwise_backend::{Convolution, Linear, View};

use super::{Tiling, Transposed, start, weights};
use crate::Capabilities;
use crate::kernels::{Launcher, Matrices, fits};
use crate::launch::Launch;

/// A tile of cooperative matrices: `down` × [`ACROSS`] subgroups, each with `high` × `wide`
/// matrices, which take `deep` matrices along k between two barriers.
struct MatrixTile {
    down: usize,
    high: usize,
    wide: usize,
    deep: usize,
}

const ACROSS: usize = 2;
const LONG_SUM: usize = 1024;

/// For results that fill the device with them, best first.
const LARGE_TILES: [MatrixTile; 3] = [
    MatrixTile { down: 2, high: 4, wide: 4, deep: 4 },
    MatrixTile { down: 4, high: 2, wide: 2, deep: 4 },
    MatrixTile { down: 2, high: 2, wide: 2, deep: 4 },
];

/// For the rest, where each step along k waits for memory, so that the deepest is the best.
const SMALL_TILES: [MatrixTile; 3] = [
    MatrixTile { down: 2, high: 1, wide: 2, deep: 8 },
    MatrixTile { down: 2, high: 1, wide: 2, deep: 4 },
    MatrixTile { down: 2, high: 2, wide: 2, deep: 2 },
];

/// Those that only a measurement chooses.
const OTHER_TILES: [MatrixTile; 7] = [
    MatrixTile { down: 2, high: 4, wide: 4, deep: 2 },
    MatrixTile { down: 4, high: 4, wide: 4, deep: 2 },
    MatrixTile { down: 2, high: 2, wide: 4, deep: 4 },
    MatrixTile { down: 2, high: 2, wide: 4, deep: 2 },
    MatrixTile { down: 2, high: 2, wide: 2, deep: 8 },
    MatrixTile { down: 2, high: 1, wide: 4, deep: 4 },
    MatrixTile { down: 4, high: 1, wide: 2, deep: 8 },
];

impl MatrixTile {
    /// Its four sizes, as decimal digits.
    fn number(&self) -> usize {
        1000 * self.down + 100 * self.high + 10 * self.wide + self.deep
    }

    fn tiling(&self, Matrices { m, n, subgroup, .. }: Matrices, gates: usize) -> Tiling {
        Tiling {
            threads: self.down * ACROSS * subgroup,
            rows: self.down * self.high * m,
            columns: (ACROSS * self.wide * n) >> gates,
            in_lanes: 8,
            out_lanes: 4,
        }
    }

    fn runs(
        &self,
        device: &Capabilities,
        matrices: Matrices,
        gates: usize,
        transposed: Transposed,
    ) -> bool {
        let Matrices { m, n, k, .. } = matrices;
        let Tiling { threads, rows, columns, .. } = self.tiling(matrices, gates);
        let (depth, all_columns) = (self.deep * k, columns << gates);
        let tile = |side: usize, turns| if turns { (depth, side / 8) } else { (side, depth / 8) };
        let (x_rows, x_octets) = tile(rows, transposed.x);
        let (weight_rows, weight_octets) = tile(all_columns, transposed.weight);
        let sums = self.down * ACROSS * m * (n / 2 + 1);
        let pass_rows = threads / (depth / 8);
        fits(device, x_rows * (x_octets + 1) + weight_rows * (weight_octets + 1) + sums)
            && threads <= device.workgroup_invocations as usize
            && threads.is_multiple_of(x_octets)
            && threads.is_multiple_of(weight_octets)
            && rows.is_multiple_of(pass_rows)
            && columns.is_multiple_of(pass_rows)
    }
}

/// Whether a plain product of any size has a tile of these matrices.
pub fn has_tile(device: &Capabilities, matrices: Matrices) -> bool {
    SMALL_TILES.iter().any(|tile| tile.runs(device, matrices, 0, Transposed::default()))
}

impl Launcher<'_> {
    pub(super) fn tiled(&mut self, linear: &Linear, convolution: Option<&Convolution>) -> Launch {
        let gates = usize::from(linear.gate.is_some());
        let tiling = |(row_blocks, column_blocks): (usize, usize)| Tiling {
            threads: 256,
            rows: 64 * row_blocks,
            columns: (64 * column_blocks) >> gates,
            in_lanes: 4,
            out_lanes: 4,
        };
        // Larger tiles read less memory, but a CPU has too few registers for them.
        let fills =
            |&blocks: &_| !self.capabilities.software && self.fills_device(linear, &tiling(blocks));
        let all = [(2, 2), (1, 2), (1, 1), (2, 1)];
        let estimate = all.into_iter().take(2).find(fills).unwrap_or((1, 1 + gates));
        let all = all.into_iter().filter(|&(_, columns)| columns > gates).collect();
        let blocks = self.choose(estimate, all, |(rows, columns)| 10 * rows + columns);
        let mut launch =
            start("matmul/tiled", linear, convolution, &tiling(blocks), Transposed::default());
        launch.set("row_blocks", blocks.0).set("column_blocks", blocks.1);
        launch.param("x_along_k", linear.x.has_contiguous_rows().into());
        launch.param("weight_along_k", linear.parts[0].weight.has_contiguous_rows().into());
        launch
    }

    pub(super) fn cooperative(
        &mut self,
        linear: &Linear,
        convolution: Option<&Convolution>,
        matrices: Matrices,
    ) -> Option<Launch> {
        let gates = usize::from(linear.gate.is_some());
        let runs_down =
            |view: &View| !view.has_contiguous_rows() && view.transpose(1, 2).has_contiguous_rows();
        let transposed = Transposed {
            x: runs_down(&linear.x),
            weight: weights(linear).count() == 1 && runs_down(&linear.parts[0].weight),
        };
        let tiling = |tile: &MatrixTile| tile.tiling(matrices, gates);
        let runs = |tile: &&MatrixTile| tile.runs(self.capabilities, matrices, gates, transposed);
        let estimate = match self.capabilities.software {
            true => SMALL_TILES.iter().rfind(runs),
            false => {
                // The largest leaves too few subgroups to hide a short sum's epilogue. A convolution's is longer.
                let is_short = linear.x.shape[2] < LONG_SUM << usize::from(convolution.is_some());
                let mut large = LARGE_TILES[usize::from(is_short)..].iter().filter(runs);
                let filling = large.find(|tile| self.fills_device(linear, &tiling(tile)));
                filling.or_else(|| SMALL_TILES.iter().find(runs))
            }
        }?;
        let all = LARGE_TILES.iter().chain(&SMALL_TILES).chain(&OTHER_TILES).filter(runs).collect();
        let tile = self.choose(estimate, all, MatrixTile::number);
        let mut launch =
            start("matmul/cooperative", linear, convolution, &tiling(tile), transposed);
        matrices.configure(&mut launch);
        launch.set("down", tile.down).set("across", ACROSS);
        launch.set("x_transposed", transposed.x).set("transposed", transposed.weight);
        launch.set("high", tile.high).set("wide", tile.wide).set("depth", tile.deep * matrices.k);
        Some(launch)
    }

    /// Whether such tiles are mostly full, and enough for many compute units to have two.
    fn fills_device(&self, linear: &Linear, tiling: &Tiling) -> bool {
        2 * linear.x.shape[1] > tiling.rows
            && 2 * linear.parts[0].out.shape[2].max(64) > tiling.columns
            && 5 * tiling.groups(linear) >= 7 * self.units()
    }

    /// Notes what is on offer, and takes the tile that the plan asks for, or else the estimate.
    fn choose<T: Copy>(&mut self, estimate: T, all: Vec<T>, number: impl Fn(T) -> usize) -> T {
        let number = |tile| number(tile) as u32;
        let others = all.iter().map(|&tile| number(tile)).filter(|&own| own != number(estimate));
        self.offered = [number(estimate)].into_iter().chain(others).collect();
        all.into_iter().find(|&tile| Some(number(tile)) == self.tiling).unwrap_or(estimate)
    }
}
