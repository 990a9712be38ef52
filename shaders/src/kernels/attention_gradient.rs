//! The backward pass of flash attention, where there are cooperative matrices.

use heapwise_backend::{AttentionGradient, DType, GradientPass, View};

use super::{Launcher, Matrices, shape};
use crate::launch::Launch;

impl Launcher<'_> {
    pub(super) fn attention_gradient(&self, step: &AttentionGradient) -> Option<Vec<Launch>> {
        let [q, k, _] = &step.inputs;
        let matrices @ Matrices { m, n, subgroup, .. } =
            self.matrices().filter(|_| q.dtype == DType::F16)?;
        // A CPU spells out every product of matrices, so larger tiles only take longer to compile.
        let (size, widest) = if self.capabilities.software { (1, 64) } else { (2, 128) };
        let (subgroups, sharers, width) = (2 * size, subgroup / m, q.shape[3]);
        let rows = subgroups * m;
        let at_a_time = (size * n).max(matrices.k).max(8 * sharers).max(rows / 2);
        let of_a_row = at_a_time / 4 + at_a_time / 8 + 2;
        let memory = 2 * at_a_time * (width / 8 + 1) + 2 * rows * of_a_row + at_a_time / 2;
        // lavapipe cuts a thread's loops off at 65,535 turns in all.
        let turns = (q.shape[1] * q.shape[2] / k.shape[2]).max(k.shape[1]) / at_a_time;
        if !width.is_multiple_of(at_a_time)
            || width > widest
            || !self.fits(memory)
            || turns > 1 << 14
        {
            return None;
        }
        let launch = |GradientPass { by_keys, own, others, band, outputs }| {
            let [batch, length, heads, _] = shape(own[0]);
            let groups = batch * heads * length.div_ceil(rows);
            let mut launch = Launch::new("attention/gradient", subgroups * subgroup, groups);
            matrices.configure(&mut launch);
            launch.set("by_keys", by_keys).set("width", width).set("rows", rows);
            launch.set("step", at_a_time).set("sharers", sharers);
            launch
                .param("batch", batch)
                .param("heads", heads)
                .param("group", q.shape[2] / k.shape[2]);
            launch.param("rows", length).param("length", others[0].shape[1]);
            launch.param_i32("least", *band.start()).param_i32("most", *band.end());
            launch.param_f32("scale", step.scale);
            for side in 0..2 {
                launch.input(format!("own{side}"), own[side], 8);
                launch.input(format!("others{side}"), others[side], 8);
            }
            for (name, view) in [("lse", &step.lse), ("expected", &step.expected)] {
                launch.input(name, &view.transposed(1, 2), if by_keys { 4 } else { 1 });
            }
            if let Some(mask) = &step.mask {
                let mask: View = if by_keys { mask.transposed(1, 3) } else { mask.clone() };
                launch.set("masked", true).input("mask", &mask, 4);
            }
            for (side, out) in outputs.iter().enumerate() {
                launch.output(format!("out{side}"), out, 4);
            }
            launch
        };
        Some(step.passes().map(launch).into())
    }
}
