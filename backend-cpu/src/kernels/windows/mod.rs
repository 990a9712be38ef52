//! convolution: out[b, o, r, c] = epilogue(weight[o, :] · the windows of o's group at (r, c))
//! pool: out[b, k, r, c] = the greatest or the mean of the window of channel k at (r, c)
//!
//! A task copies the input under a tile of the output into a `patch`, with its padding, so that each
//! tap is a fixed distance from its pixel and vectors can run along the pixels. `depthwise` takes the
//! pools and the convolutions that mix no channels, or `planes` does if their images are small.
//! `direct` takes the usual ones of those with no patch.
//! `winograd` takes the wide 3×3 convolutions, and `implicit` the rest. The gradients use patches too.

mod depthwise;
mod direct;
pub mod filter_gradient;
mod implicit;
mod lines;
pub mod max_gradient;
mod patch;
mod planes;
mod results;
mod tiles;
pub mod transposed;
mod winograd;

use heapwise_backend::{Convolution, Pool, Slide, View, Windows};

use super::Phases;
use crate::simd::{Isa, MAX_LANES};
use lines::Combine;
use results::Results;

pub fn supports_convolution(step: &Convolution) -> bool {
    let fits = match step.is_depthwise() {
        true => depthwise::supports(&step.windows, false),
        false => implicit::supports(&step.windows),
    };
    !step.channels_last
        && !is_better_unfolded(step)
        && fits
        && Results::new(step.epilogue.as_ref(), &step.out).is_some()
}

/// The implicit GEMM would read all the weights again for each image, and fill few lanes.
fn is_better_unfolded(step: &Convolution) -> bool {
    step.has_small_images()
        && step.weight.shape[0] / step.groups >= MAX_LANES
        && !winograd::suits(step)
        && as_one_image(step).is_none()
}

/// A few wide windows are better reduced along their own rows, and so are those that take whole rows.
pub fn supports_pool(step: &Pool) -> bool {
    let (windows, width) = (&step.windows, step.windows.slides[1].size);
    let takes_whole_rows = width == windows.x.shape[3] && windows.slides[1].padding == 0;
    let run = if takes_whole_rows { windows.taps() } else { width };
    !step.channels_last
        && (run <= MAX_LANES || step.out.shape[3] >= width)
        && depthwise::supports(windows, true)
        && Results::new(None, &step.out).is_some()
}

pub fn add_convolution<S: Isa>(phases: &mut Phases, isa: S, step: &Convolution) {
    if let Some(step) = as_one_image(step) {
        return add_convolution(phases, isa, &step);
    }
    let results = || Results::new(step.epilogue.as_ref(), &step.out).expect("it is supported");
    if step.is_depthwise() {
        let combine = Combine::Weighted(step.weight.clone());
        return add_unmixed(phases, isa, &step.windows, combine, results());
    }
    let gemm = implicit::phase(phases, isa, step, results());
    if winograd::suits(step) {
        winograd::add(phases, isa, step, results(), gemm);
    } else {
        phases.push(gemm);
    }
}

pub fn add_pool<S: Isa>(phases: &mut Phases, isa: S, step: &Pool) {
    let results = Results::new(None, &step.out).expect("it is supported");
    let combine = if step.is_max { Combine::Max } else { Combine::Mean };
    add_unmixed(phases, isa, &step.windows, combine, results);
}

fn add_unmixed<S: Isa>(
    phases: &mut Phases,
    isa: S,
    windows: &Windows,
    combine: Combine<View>,
    results: Results,
) {
    // Narrower vectors have slow masks and shuffles.
    if const { S::LANES == MAX_LANES } && direct::suits(windows, &combine, &results.out) {
        return direct::add(phases, isa, windows, combine, results);
    }
    match planes::input(windows, results.out.shape[1]) {
        Some(x) => planes::add(phases, isa, windows, x, combine, results),
        None => depthwise::add(phases, isa, windows, combine, results),
    }
}

/// Images of one pixel as the pixels of one image, so that they fill vectors.
fn as_one_image(step: &Convolution) -> Option<Convolution> {
    let is_pointwise =
        step.windows.slides.iter().all(|slide| (slide.size, slide.padding) == (1, 0));
    (is_pointwise && step.windows.x.shape[0] > 1 && step.windows.x.shape[2..] == [1, 1]).then(
        || {
            let mut step = step.clone();
            step.windows.slides = [Slide::NONE; 2];
            let operands = step.epilogue.iter_mut().flat_map(|own| &mut own.operands);
            operands
                .chain([&mut step.windows.x, &mut step.out])
                .for_each(|view| view.layout = view.transpose(0, 3));
            step
        },
    )
}
