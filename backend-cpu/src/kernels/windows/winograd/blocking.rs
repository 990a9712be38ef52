//! The sizes of a task's blocks.

use heapwise_backend::Convolution;

use super::filters::group;
use super::{MIN_TILES, PLACES, tiles};
use crate::kernels::Split;
use crate::kernels::tile::panel_width;
use crate::simd::{Isa, MAX_LANES};

/// The most tiles in a block, and the most channels that are transformed at a time.
const MAX_TILES: usize = 96;
const DEPTH: usize = 64;

/// The most floats in the transformed input, and in the sums.
const INPUT_FLOATS: usize = 64 << 10;
const SUM_FLOATS: usize = 96 << 10;

/// Filters are transformed once, beforehand, if so many tiles use them and they have no more taps than this.
const MANY_TILES: usize = 2 * MAX_TILES;
const MAX_STORED: usize = 9 << 18;

pub fn stores_filters(step: &Convolution) -> bool {
    tiles(step).iter().product::<usize>() >= MANY_TILES && step.weight.len() <= MAX_STORED
}

/// Stored filters leave their place in the workspace to the sums.
fn sum_floats<S: Isa>(step: &Convolution) -> usize {
    SUM_FLOATS + if stores_filters(step) { PLACES * DEPTH * group::<S>() } else { 0 }
}

fn even(items: usize, most: usize) -> Split {
    Split { items, size: items.div_ceil(items.div_ceil(most)) }
}

/// The pieces of the channels, for blocks of this [`stride`].
pub fn channels(count: usize, stride: usize) -> Split {
    even(count, DEPTH.min(INPUT_FLOATS / PLACES / stride))
}

/// The floats from one row of a block's tiles to the next. A transform's last vector spills into them.
pub fn stride<S: Isa>(tiles: usize) -> usize {
    (tiles + S::LANES - 1).next_multiple_of(panel_width::<S>())
}

/// The pieces of the images, rows and columns of tiles, and of the outputs, that take the least time.
pub fn blocking<S: Isa>(step: &Convolution, threads: usize) -> ([Split; 3], Split) {
    let (all, outputs) = (tiles(step), step.out.shape[1]);
    let choices = (MIN_TILES..=MAX_TILES).step_by(S::LANES).flat_map(|most| {
        // A block has several images only if it has all their rows, and likewise for rows.
        let block = [(0, all[1] * all[2]), (1, all[2]), (2, 1)]
            .map(|(axis, each)| even(all[axis], (most / each).max(1)));
        let count: usize = block.iter().map(|own| own.size).product();
        let widest =
            sum_floats::<S>(step) / (PLACES * stride::<S>(count) + MAX_LANES) / group::<S>()
                * group::<S>();
        let blocks: usize = block.iter().map(|own| own.pieces()).product();
        // The sums of the longest blocks may leave no room for a group.
        [0, 1, 2, 4].into_iter().filter(move |_| widest > 0).map(move |rounds| {
            let pieces = outputs.div_ceil(widest).max(rounds * threads / blocks);
            let size = outputs.div_ceil(pieces).next_multiple_of(group::<S>());
            (block, Split { items: outputs, size })
        })
    });
    // In cycles for each channel: the products, the filters and the input.
    let cost = |([images, rows, columns], outputs): &([Split; 3], Split)| {
        let (lines, width) = (images.size * rows.size, outputs.size.min(outputs.items));
        // A panel of one vector waits for its own sums.
        let vectors = (lines * columns.size).div_ceil(S::LANES);
        let products = width * (PLACES / 2 * vectors + 4 * (vectors % 2) + 2);
        let filters = if stores_filters(step) { 0 } else { 110 * outputs.size / S::LANES };
        let input = lines * (80 * columns.size.div_ceil(S::LANES) + 40) + 100 * images.size;
        let count = images.pieces() * rows.pieces() * columns.pieces() * outputs.pieces();
        (count.div_ceil(threads) as f64 + 0.1) * (products + filters + input) as f64
    };
    choices.min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("there are choices")
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use heapwise_backend::{DType, Layout, Slide, View, Windows};

    use super::*;
    use crate::simd::{Avx2, Avx512, Baseline};

    fn sums_fit<S: Isa>() {
        let view =
            |shape: &[usize]| View { slot: 0, dtype: DType::F32, layout: Layout::dense(shape) };
        let slides = [Slide { size: 3, stride: 1, padding: 1, dilation: 1 }; 2];
        let sizes =
            (1..=5).flat_map(|images| (1..=40).map(move |side| [images, side, side + images]));
        for ([images, height, width], outputs) in sizes.zip([24, 100, 2048].into_iter().cycle()) {
            let step = Convolution {
                windows: Windows { x: view(&[images, 200, height, width]), slides },
                weight: view(&[outputs, 9 * 200]),
                channels_last: false,
                groups: 1,
                epilogue: None,
                out: view(&[images, outputs, height, width]),
            };
            let (block, outputs) = blocking::<S>(&step, 2);
            let count = block.iter().map(|own| own.size).product();
            let floats = outputs.size * (PLACES * stride::<S>(count) + MAX_LANES);
            assert!((1..=sum_floats::<S>(&step)).contains(&floats), "{step:?}");
        }
    }

    #[test]
    fn every_shape_has_blocks_that_fit_with_each_width_of_vector() {
        sums_fit::<Baseline>();
        sums_fit::<Avx2>();
        sums_fit::<Avx512>();
    }
}
