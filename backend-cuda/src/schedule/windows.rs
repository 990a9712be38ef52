//! Convolutions and pools over channels-last images.

use heapwise_backend::{Convolution, ConvolutionEpilogue, Map, Pool, View, Windows};

use super::expr::statements;
use super::{Params, Schedule, Target, shape, thread_for_each};
use crate::compiler::Variant;
use crate::driver::Geometry;

const VECTOR: usize = Windows::CHANNEL_VECTOR;
/// The terms of one step of `convolution.cu`.
const DEPTH: usize = 64;
/// The most blocks in a cluster.
const MAX_SPLITS: usize = 8;
/// With fewer steps for each, splits cost more than they save.
const MIN_SPLIT_STEPS: usize = 4;
/// A pool with more taps has few results, and is better off as a reduction.
const MAX_POOL_TAPS: usize = 256;

/// In f32, im2col and cuBLASLt take its place.
pub fn supports_convolution(target: Target, step: &Convolution) -> bool {
    step.channels_last && (step.is_depthwise() || target.multiplies(step.windows.x.dtype))
}

pub fn supports_pool(step: &Pool) -> bool {
    step.channels_last && step.windows.taps() <= MAX_POOL_TAPS
}

/// How `convolution.cu` divides its work.
struct Tiling {
    rows: usize,
    columns: usize,
    stages: usize,
    splits: usize,
}

impl Tiling {
    fn new(target: Target, [groups, pixels, outputs, steps]: [usize; 4]) -> Self {
        let count = |[rows, columns]: [usize; 2]| {
            groups * pixels.div_ceil(rows) * outputs.div_ceil(columns)
        };
        let suits = |&[rows, columns]: &[usize; 2]| {
            let is_full =
                outputs.next_multiple_of(columns) <= outputs + outputs / 4 || columns == 64;
            let fits = Self { rows, columns, stages: 2, splits: 1 }.shared_bytes()
                <= target.shared_bytes();
            is_full && fits && 4 * count([rows, columns]) >= 3 * target.multiprocessors
        };
        let [rows, columns] = [[128, 128], [128, 64]].into_iter().find(suits).unwrap_or([64, 64]);
        let room = 2 * target.multiprocessors / count([rows, columns]);
        let most = if target.has_warp_groups() { MAX_SPLITS } else { 1 };
        let mut splits = 1 << room.min(steps / MIN_SPLIT_STEPS).clamp(1, most).ilog2();
        while steps.div_ceil(splits) * (splits - 1) >= steps {
            splits /= 2;
        }
        let fitting =
            (target.shared_bytes() - 1024) / ((rows + columns) * DEPTH * size_of::<u16>());
        Self { rows, columns, stages: fitting.min(steps.div_ceil(splits) + 1).min(5), splits }
    }

    fn shared_bytes(&self) -> usize {
        let stages = self.stages * (self.rows + self.columns) * DEPTH * size_of::<u16>();
        stages.max(self.rows * (self.columns + 8) * size_of::<f32>()) + 1024
    }
}

/// A kernel with the macros of `windows.cuh`, and its `Windows`.
fn start(
    kernel: &'static str,
    windows: &Windows,
    weight: Option<&View>,
    epilogue: Option<&ConvolutionEpilogue>,
    out: &View,
) -> (Variant, Params) {
    let access = |view: &View| {
        let is_constant = [0, 2, 3].iter().all(|&at| view.shape[at] == 1 || view.strides[at] == 0);
        match Windows::has_channel_vectors(view) {
            true if is_constant => "by_channel",
            true => "packed",
            false => "strided",
        }
    };
    let operands = epilogue.map_or(&[][..], |epilogue| &epilogue.operands);
    let declared = operands.iter().enumerate().map(|(number, operand)| {
        format!("OPERAND({number}, {}, {}) ", operand.dtype, access(operand))
    });
    let variant = Variant::new(kernel)
        .define("T", windows.x.dtype)
        .define("OUT", out.dtype)
        .define("OUT_ACCESS", access(out))
        .define("OPERANDS", declared.collect::<String>())
        .define("SUMS", format_args!("input{}", operands.len()))
        .define("EPILOGUE", epilogue.map_or(String::new(), |own| statements(&own.expr)));

    let mut params = Params::default().view(&Windows::by_pixel(&windows.x)).optional(weight, 2);
    for number in 0..Map::MAX_INPUTS - 1 {
        params = params.optional(operands.get(number).map(Windows::by_pixel).as_ref(), 4);
    }
    params = params.view(&Windows::by_pixel(out));
    for (slide, axis) in windows.slides.iter().zip(2..) {
        let lengths = [windows.x.shape[axis], slide.stride, slide.padding, slide.dilation];
        params = params.numbers(lengths).divisors([slide.size, out.shape[axis]]);
    }
    // C pads the struct to a whole pointer.
    (variant, params.numbers([out.len() / out.shape[1], 0]))
}

impl Schedule {
    pub(super) fn convolution(&mut self, step: &Convolution) {
        let Convolution { windows, weight, groups, epilogue, out, .. } = step;
        if step.is_depthwise() {
            let by_tap = weight.transposed(0, 1);
            let begun = start("depthwise", windows, Some(&by_tap), epilogue.as_ref(), out);
            return self.depthwise("weighted", begun, windows, out);
        }
        let (pixels, outputs) = (out.len() / out.shape[1], out.shape[1] / groups);
        let steps = weight.shape[1].div_ceil(DEPTH);
        let tiling = Tiling::new(self.target, [*groups, pixels, outputs, steps]);
        let Tiling { rows, columns, stages, splits } = tiling;
        let (variant, params) = start("convolution", windows, Some(weight), epilogue.as_ref(), out);
        let mut variant = (variant.define("ROWS", rows).define("COLUMNS", columns))
            .define("STAGES", stages)
            .define("SPLITS", splits)
            .define("WARP_GROUPS", self.target.has_warp_groups());
        variant.shared_bytes = tiling.shared_bytes();
        let tiles = outputs.div_ceil(columns);
        let params = params.divisors([windows.x.shape[1] / groups / VECTOR, tiles, groups * tiles]);
        let params = params.numbers([outputs, weight.shape[1] / VECTOR, steps.div_ceil(splits)]);
        let blocks = [pixels.div_ceil(rows) * groups * tiles, splits];
        self.launch(variant, Geometry { blocks, threads: [2 * rows, 1] }, params);
    }

    pub(super) fn pool(&mut self, Pool { windows, is_max, out, .. }: &Pool) {
        let kind = if *is_max { "greatest" } else { "mean" };
        self.depthwise(kind, start("depthwise", windows, None, None, out), windows, out);
    }

    fn depthwise(
        &mut self,
        kind: &str,
        (variant, params): (Variant, Params),
        windows: &Windows,
        out: &View,
    ) {
        let ([batch, channels, rows, columns], across) = (shape(out), windows.slides[1]);
        // Runs share loads, but small images need all the threads that they can get.
        let run = if out.len() >= self.target.multiprocessors << 14 { 4 } else { 1 };
        let (vectors, runs) = (channels / VECTOR, columns.div_ceil(run));
        let variant = (variant.define("KIND", kind).define("RUN", run))
            .define("TAPS", across.size)
            .define("STRIDE", across.stride)
            .define("DILATION", across.dilation);
        let count = batch * rows * runs * vectors;
        self.launch(
            variant,
            thread_for_each(count),
            params.divisors([vectors, runs]).numbers([count]),
        );
    }
}
