//! Pools and depthwise convolutions over channels-last images, and what the implicit GEMM shares with them.

use std::collections::BTreeSet;

use heapwise_backend::{Convolution, ConvolutionEpilogue, Pool, View, Windows};
use minijinja::context;

use super::expr::describe_function;
use super::{Launcher, THREADS, shape};
use crate::launch::Launch;

/// The widest window that is unrolled.
const MAX_UNROLLED: usize = 8;
/// A pool with more taps has few results, and is better off as a reduction.
const MAX_POOL_TAPS: usize = 256;
/// One thread adds a result's terms in turn, so more would lose digits, and pass lavapipe's limit on loops.
const MAX_TERMS: usize = 1 << 15;

impl Launcher<'_> {
    pub(super) fn convolution(&mut self, step: &Convolution) -> Option<Launch> {
        let Convolution { windows, weight, epilogue, out, .. } = step;
        if !step.channels_last || weight.shape[1] > MAX_TERMS {
            return None;
        }
        if !step.is_depthwise() {
            return Some(self.implicit_gemm(step));
        }
        let mut launch = self.depthwise("weighted", windows, epilogue.as_ref(), out);
        launch.input("weight", &weight.transposed(0, 1), 4);
        Some(launch)
    }

    pub(super) fn pool(&self, step: &Pool) -> Option<Launch> {
        let kind = if step.is_max { "greatest" } else { "mean" };
        (step.channels_last && step.windows.taps() <= MAX_POOL_TAPS)
            .then(|| self.depthwise(kind, &step.windows, None, &step.out))
    }

    fn depthwise(
        &self,
        kind: &str,
        windows: &Windows,
        epilogue: Option<&ConvolutionEpilogue>,
        out: &View,
    ) -> Launch {
        let ([batch, channels, rows, columns], across) = (shape(out), windows.slides[1]);
        // Runs share loads, but small images need all the threads that they can get.
        let run = if out.len() >= self.units() << 12 { 4 } else { 1 };
        let (quads, runs) = (channels / 4, columns.div_ceil(run));
        let mut launch = Launch::flat("fused/depthwise", THREADS, batch * rows * runs * quads);
        launch.set("kind", kind).set("run", run).param("quads", quads).param("runs", runs);
        if across.size <= MAX_UNROLLED {
            // For each tap, how far it is from the run's first in each pixel.
            let of_tap =
                |tap| Vec::from_iter((0..run).map(|i| i * across.stride + tap * across.dilation));
            let taps = Vec::from_iter((0..across.size).map(of_tap));
            let distances = Vec::from_iter(BTreeSet::from_iter(taps.concat()));
            launch.set("unrolled", context! { taps, distances });
        }
        bind(&mut launch, windows, 4, epilogue, out);
        launch
    }
}

/// Gives a launch what `lib/windows.wgsl` needs, with x read so many `lanes` at a time.
pub(super) fn bind(
    launch: &mut Launch,
    windows: &Windows,
    lanes: usize,
    epilogue: Option<&ConvolutionEpilogue>,
    out: &View,
) {
    let [batch, channels, rows, columns] = shape(out);
    let flat = |view: &View| {
        Some(
            view.with_layout(Windows::by_pixel(view).reshape(&[batch * rows * columns, channels])?),
        )
    };
    launch.param("rows", rows).param("columns", columns);
    for (axis, name) in ["down", "across"].into_iter().enumerate() {
        let slide = windows.slides[axis];
        launch.param(format!("{name}_length"), windows.x.shape[axis + 2]);
        launch
            .param(format!("{name}_taps"), slide.size)
            .param(format!("{name}_stride"), slide.stride);
        launch.param(format!("{name}_padding"), slide.padding);
        launch.param(format!("{name}_dilation"), slide.dilation);
    }
    launch.input("x", &Windows::by_pixel(&windows.x), lanes);
    launch.output("out", &flat(out).expect("its pixels are in order"), 4);
    if let Some(ConvolutionEpilogue { operands, expr }) = epilogue {
        describe_function(launch, expr, operands.len() + 1);
        let mut ranks = Vec::new();
        for (number, operand) in operands.iter().enumerate() {
            let view = match flat(operand) {
                Some(flat) if flat.strides[0] == 0 => flat.with_layout(flat.select(0, 0)),
                flat => flat.unwrap_or_else(|| Windows::by_pixel(operand)),
            };
            launch.input(format!("operand{number}"), &view, 4);
            ranks.push(view.rank());
        }
        launch.set("has_epilogue", true).set("ranks", ranks);
    }
}
