//! Fuses a convolution's epilogue.

use heapwise_backend::{
    CausalConvolution, Convolution, ConvolutionEpilogue, DType, Map, Step, View,
};

use super::linear::self_contained;
use super::{Fusion, Merger};

/// Any function of a causal convolution alone, such as SiLU.
pub(super) fn causal_epilogue(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::Map(map @ Map { inputs, out, .. }) = merger.step(at)? else { return None };
    let [sums] = &inputs[..] else { return None };
    let (maker_at, Step::CausalConvolution(step)) = merger.maker(sums)? else { return None };
    if step.epilogue.is_some() || sums.slot != step.out.slot || out.dtype != sums.dtype {
        return None;
    }
    let (epilogue, layout) = (Some(self_contained(map, |_| 1)?), out.reshape(&step.out.shape)?);
    let merged = CausalConvolution { epilogue, out: out.with_layout(layout), ..step.clone() };
    merger.offer(&[maker_at, at], Step::CausalConvolution(merged))
}

/// Any function of a convolution and other floats, such as a batch norm, a residual and a ReLU.
pub(super) fn epilogue(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::Map(map @ Map { inputs, out, .. }) = merger.step(at)? else { return None };
    (0..inputs.len()).find_map(|sum| {
        let (maker_at, Step::Convolution(step)) = merger.maker(&inputs[sum])? else { return None };
        // The map goes through the sums in the order in which they lie.
        let channel_axis = if step.channels_last { 3 } else { 1 };
        let sums = step.out.with_layout(step.out.move_axis(1, channel_axis));
        let fits = inputs.iter().all(|input| input.dtype.is_float())
            && [DType::F32, step.windows.x.dtype].contains(&out.dtype)
            && out.is_contiguous();
        if !fits || step.epilogue.is_some() || !merger.is_whole(&sums) {
            return None;
        }
        let reshaped = |view: &View| {
            Some(view.with_layout(view.reshape(&sums.shape)?.move_axis(channel_axis, 1)))
        };
        let others = inputs[..sum].iter().chain(&inputs[sum + 1..]);
        let operands: Vec<View> = others.map(reshaped).collect::<Option<_>>()?;
        let renumber =
            |input| if input == sum { operands.len() } else { input - usize::from(input > sum) };
        let expr = self_contained(map, renumber)?;
        let epilogue = Some(ConvolutionEpilogue { operands, expr });
        let merged = Convolution { epilogue, out: reshaped(out)?, ..step.clone() };
        merger.offer(&[at, maker_at], Step::Convolution(merged))
    })
}
