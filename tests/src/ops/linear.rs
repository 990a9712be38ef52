//! Linear layers, alone and with the steps that fuse into them.

use fastrand::Rng;
use heapwise_core::nn::Activation::{self, GeluTanh, Silu};

use super::{length, pick};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{
    Operand, PORTABLE, Problem, Row, SHARDED, Table, formula, heavy, large, only, row,
};

#[derive(Clone, Copy)]
struct Layer {
    m: usize,
    k: usize,
    /// The width of each product of the input; there are `parts` of them.
    n: [usize; 4],
    parts: usize,
    norm: Norm,
    gate: Option<Activation>,
    addend: Addend,
    epilogue: Epilogue,
    /// The size of the input's elements.
    scale: f64,
    /// The dtype of the last product's weight, if it has its own.
    last: Option<Types>,
}

#[derive(Clone, Copy, PartialEq)]
enum Norm {
    None,
    Private,
    /// The norm is an output too, so that fusing it away would lose it.
    Kept,
}

#[derive(Clone, Copy, PartialEq)]
enum Addend {
    None,
    Bias,
    Residual,
    /// The input itself, so that one buffer is two operands.
    Input,
}

/// What follows the addend.
#[derive(Clone, Copy, PartialEq)]
enum Epilogue {
    None,
    Gelu,
    Residual,
    /// A vector less the ReLU, which tells the two operands apart.
    Difference,
}

const fn mkn(m: usize, k: usize, n: usize) -> Layer {
    Layer {
        m,
        k,
        n: [n; 4],
        parts: 1,
        norm: Norm::None,
        gate: None,
        addend: Addend::None,
        epilogue: Epilogue::None,
        scale: 1.0,
        last: None,
    }
}

impl Layer {
    const fn normed(self) -> Self {
        Self { norm: Norm::Private, ..self }
    }

    const fn gated(self, activation: Activation) -> Self {
        Self { gate: Some(activation), ..self }
    }

    const fn plus(self, addend: Addend) -> Self {
        Self { addend, ..self }
    }

    const fn then(self, epilogue: Epilogue) -> Self {
        Self { epilogue, ..self }
    }

    /// Adds another product of the same input.
    const fn and(mut self, n: usize) -> Self {
        self.n[self.parts] = n;
        self.parts += 1;
        self
    }

    const fn scaled(self, scale: f64) -> Self {
        Self { scale, ..self }
    }
}

const USUAL: &[Types] = &[F16_BF16, F32_BF16, BF16, F16, F32];

#[rustfmt::skip]
const PLAIN: &[Row<Layer>] = &[
    row("matvec",                       USUAL,             mkn(1, 1024, 200)).also(&SHARDED),
    row("matvec_of_2",                  &[F16_BF16],       mkn(2, 576, 65)),
    row("matvec_of_3",                  &[F32_BF16],       mkn(3, 256, 33)),
    row("matvec_of_4",                  &[BF16],           mkn(4, 1536, 48)),
    row("matvec_of_5",                  &[F16_BF16],       mkn(5, 72, 130)),
    row("matvec_of_6",                  &[F16],            mkn(6, 512, 31)),
    row("matvec_of_7",                  &[F32.with(F16)],  mkn(7, 328, 17)),
    row("matvec_of_8",                  &[F16_BF16],       mkn(8, 1024, 64)),
    row("matvec_of_odd_sizes",          &[F16_BF16],       mkn(1, 1023, 37)),
    row("matvec_shorter_than_a_vector", &[BF16],           mkn(2, 3, 5)),
    row("matvec_past_shared_memory",    &[F16_BF16],       mkn(1, 14_336, 9)),
    row("one_row_too_many_for_matvec",  &[F16_BF16],       mkn(9, 256, 72)),
    row("batch_of_16",                  &[F16, BF16],      mkn(16, 2080, 37)),
    row("batch_of_27",                  &[BF16],           mkn(27, 96, 50)),
    row("whole_tiles_not_tf32",         USUAL,             mkn(128, 192, 128)),
    row("ragged_rows_in_tiles",         &[F16_BF16, BF16], mkn(131, 96, 144)).also(&PORTABLE),
    row("ragged_everywhere",            &[F16_BF16, F32],  mkn(67, 45, 131)),
    row("long_sum_in_tiles",            &[F16_BF16],       mkn(32, 3072, 64)),
    row("weight_wider_than_input",      &[F16.with(F32), BF16.with(F16)], mkn(17, 64, 40)),
    row("empty_k_is_zeros",             &[F32],            mkn(3, 0, 5)),
    row("no_rows",                      &[F16],            mkn(0, 8, 8)),
    only("matvec_not_through_f16",      &[BF16, F32_BF16], mkn(1, 256, 32).scaled(1e7)),
    only("tiles_not_through_f16",       &[BF16, F32_BF16], mkn(64, 64, 64).scaled(1e7)),

    heavy("matvec_of_many_outputs",      &[F16_BF16], mkn(1, 8, 70_001)),
    heavy("more_rows_than_one_dispatch", &[F16_BF16], mkn(70_000, 8, 3)),
    heavy("tiles_that_fill_a_large_gpu", &[F16_BF16], mkn(130, 72, 7700)),
    large("vocabulary",                  &[F16_BF16], mkn(1, 32, 151_936)),
    large("prefill",                     USUAL,       mkn(256, 1024, 1024)),
    large("large_tiles",                 USUAL,       mkn(515, 136, 4100)),
    large("medium_tiles",                USUAL,       mkn(190, 136, 5200)),
    large("matvec_of_many_rows",         USUAL,       mkn(31, 1024, 1024)),
];

#[rustfmt::skip]
const FUSED: &[Row<Layer>] = &[
    row("matvec_gate",                    &[F16_BF16],           mkn(1, 256, 97).gated(GeluTanh)),
    row("matvec_residual",                &[F16_BF16, F32_BF16], mkn(1, 512, 129).plus(Addend::Residual)),
    row("matvec_bias",                    &[BF16],               mkn(3, 128, 50).plus(Addend::Bias)),
    row("matvec_adds_its_input",          &[F16_BF16],           mkn(2, 128, 128).plus(Addend::Input)),
    row("matvec_norm_three_parts",        &[F16_BF16, BF16, F32_BF16], mkn(1, 1024, 128).and(64).and(64).normed()).also(&PORTABLE),
    row("matvec_norm_gate",               &[F16_BF16, F32],      mkn(1, 576, 96).gated(Silu).normed()),
    row("matvec_norm_of_each_row",        &[F16_BF16],           mkn(5, 256, 40).gated(Silu).normed()),
    row("matvec_odd_parts_with_biases",   &[F16],                mkn(2, 64, 33).and(7).and(19).normed().plus(Addend::Bias)),
    row("matvec_everything",              &[F32_BF16],           mkn(4, 100, 35).normed().gated(Silu).plus(Addend::Residual)),
    row("matvec_norm_past_shared_memory", &[F16_BF16],           mkn(2, 8192, 16).normed()),
    row("batch_norm_three_parts",         &[BF16],               mkn(16, 2336, 24).and(7).and(19).normed().plus(Addend::Bias)),
    row("batch_norm_gate_past_f16",       &[F16],                mkn(11, 256, 21).normed().gated(Silu).scaled(1e4)),
    row("norm_squares_past_f16",          &[F16_BF16],           mkn(1, 1024, 32).normed().scaled(1e4)),
    row("norm_of_tiny_input_uses_eps",    &[F32_BF16],           mkn(1, 256, 32).normed().scaled(1e-3)),
    row("norm_that_is_used_again",        &[F16_BF16],           Layer { norm: Norm::Kept, ..mkn(1, 256, 48) }),
    row("four_parts",                     &[F16_BF16],           mkn(1, 128, 24).and(8).and(40).and(16).normed()),
    row("tiles_norm_three_parts",         &[F16_BF16, F32_BF16], mkn(70, 128, 128).and(64).and(64).normed()),
    row("tiles_norm_gate",                &[F16_BF16, BF16],     mkn(64, 128, 192).gated(Silu).normed()),
    row("tiles_residual",                 &[F16_BF16],           mkn(130, 96, 128).plus(Addend::Residual)),
    row("one_column_bias",                &[F16],                mkn(131, 64, 1).plus(Addend::Bias)),
    row("tiles_bias",                     &[BF16],               mkn(48, 64, 80).plus(Addend::Bias)),
    row("matvec_norm_bias_gelu",          &[F16_BF16],           mkn(1, 256, 97).normed().plus(Addend::Bias).then(Epilogue::Gelu)),
    row("matvec_difference",              &[F32_BF16],           mkn(3, 64, 37).then(Epilogue::Difference)),
    row("tiles_bias_gelu",                &[F16, F32],           mkn(70, 128, 136).plus(Addend::Bias).then(Epilogue::Gelu)),
    row("tiles_bias_residual",            &[BF16],               mkn(130, 72, 200).plus(Addend::Bias).then(Epilogue::Residual)),
    row("ragged_tiles_difference",        &[F16],                mkn(35, 51, 67).plus(Addend::Residual).then(Epilogue::Difference)),
    row("half_tiles_of_three_parts",      &[F16, BF16],          mkn(70, 840, 72).and(8).and(136).plus(Addend::Bias)),
    row("half_tiles_gate_residual",       &[F16, BF16],          mkn(33, 8, 104).gated(Silu).plus(Addend::Residual)),
    row("ragged_tiles_everything",        &[F16],                mkn(35, 51, 67).normed().gated(GeluTanh).plus(Addend::Residual)),

    heavy("gated_tiles_that_fill_a_large_gpu", &[F16_BF16],       mkn(130, 40, 3900).gated(Silu).plus(Addend::Bias)),
    heavy("batch_of_many_gated_outputs",       &[F16],            mkn(9, 64, 9001).normed().gated(Silu)),
    large("batch_of_many_outputs",             &[F16, F16_BF16],  mkn(20, 1056, 9001).plus(Addend::Residual)),
    large("decode_mlp",                        USUAL,             mkn(1, 1024, 3072).gated(Silu).normed()),
    large("prefill_projections",               &[F16_BF16, BF16], mkn(256, 512, 1024).and(512).and(512).normed()),
    large("wide_tiles_of_parts",               &[F16, BF16],      mkn(60, 520, 12_008).and(6000).and(6008).plus(Addend::Residual)),
    large("wide_gated_tiles",                  &[F16, BF16],      mkn(500, 392, 3064).gated(Silu).plus(Addend::Residual)),
    large("largest_tiles_of_parts",            &[F16],            mkn(1000, 328, 2040).and(1024).and(1016).plus(Addend::Residual)),
    large("large_tiles_bias_residual",         &[F16],            mkn(1000, 328, 4088).plus(Addend::Bias).then(Epilogue::Residual)),
    large("more_gated_tiles_than_blocks",      &[BF16],           mkn(2200, 72, 2008).gated(GeluTanh)),
    large("parts_in_large_tiles",              USUAL,             mkn(515, 72, 2048).and(1028).and(1024).plus(Addend::Residual)),
];

#[rustfmt::skip]
const EACH_FORMAT: &[Types] = &[
    F32.with(Q4_0), F16.with(Q4_1), BF16.with(Q5_0), F32.with(Q5_1), F16.with(Q8_0), F32.with(Q2_K),
    F16.with(Q3_K), F32.with(Q4_K), BF16.with(Q5_K), F32.with(Q6_K), F16.with(IQ4_NL), F32.with(IQ4_XS),
    BF16.with(MXFP4), F16.with(FP8), F32.with(IQ2_XXS), F16.with(IQ2_XS), F32.with(IQ2_S),
    BF16.with(IQ3_XXS), F16.with(IQ3_S),
];
/// With these, `k` may be any multiple of 32.
const SMALL_BLOCKS: &[Types] = &[F16.with(Q8_0), F32.with(Q5_0), F16.with(MXFP4)];

#[rustfmt::skip]
const QUANTIZED_PLAIN: &[Row<Layer>] = &[
    row("matvec",                 EACH_FORMAT,        mkn(1, 768, 37)).also(&SHARDED),
    only("matvec_in_integers",    &[F16.with(Q4_0), BF16.with(Q2_K), F16.with(Q6_K)], mkn(1, 1280, 75)),
    only("matvec_in_large_units", &[BF16.with(Q4_K)], mkn(1, 256, 9).scaled(1e7)),
    row("matvec_of_3",            &[F16.with(Q6_K)],  mkn(3, 1280, 9)),
    row("matvec_of_a_batch",      &[BF16.with(Q4_K), F16.with(FP8), F16.with(IQ3_XXS)], mkn(13, 512, 50)),
    row("matvec_of_a_long_row",   &[F32.with(Q3_K)],  mkn(2, 17_408, 3)),
    row("tiles",                  &[F16.with(Q4_K), F16.with(Q6_K), F32.with(Q5_1), BF16.with(IQ4_XS)], mkn(67, 512, 70)),
    only("odd_number_of_blocks",  SMALL_BLOCKS,       mkn(1, 96, 33)),
    only("tiles_of_odd_blocks",   SMALL_BLOCKS,       mkn(40, 160, 35)),
    only("rows_past_a_buffer",    &[F32.with(Q6_K)],  mkn(1, 4096, 1)).also(&SHARDED),

    heavy("millions_of_weights",  &[F16.with(Q4_K)],  mkn(1, 2048, 4101)),
    large("batch",                EACH_FORMAT,        mkn(16, 1024, 300)),
    large("batch_of_wide_codes",  &[BF16.with(Q8_0), BF16.with(Q6_K), BF16.with(IQ4_NL), F16.with(Q2_K)], mkn(7, 5376, 40)),
    large("batch_of_millions",    &[F16.with(Q4_K), F16.with(Q8_0)], mkn(5, 3840, 2301)),
    large("many_outputs",         &[F16.with(Q8_0), F32.with(Q4_K), F16.with(Q4_K)], mkn(1, 2304, 9001)),
    large("decode",               EACH_FORMAT,        mkn(1, 4096, 2050)),
    large("large_tiles",          &[F16.with(Q8_0), BF16.with(Q4_K)], mkn(515, 256, 4100)),
    large("decoded_in_pieces",    &[F32.with(Q4_0)],  mkn(33, 1024, 8300)),
];

#[rustfmt::skip]
const QUANTIZED_FUSED: &[Row<Layer>] = &[
    row("matvec_norm_gate",       &[F16.with(Q4_K), F16.with(IQ2_S)], mkn(1, 512, 49).gated(Silu).normed()),
    row("matvec_residual",        &[BF16.with(Q8_0)], mkn(2, 256, 40).plus(Addend::Residual)),
    row("parts_of_two_formats",   &[F16.with(Q4_K)],  Layer { last: Some(Q6_K), ..mkn(1, 256, 32).and(16).and(17).normed() }),
    row("tiles_of_two_formats",   &[F16.with(Q5_0)],  Layer { last: Some(Q8_0), ..mkn(40, 256, 32).and(16).and(16).normed() }),
    row("beside_a_float_part",    &[F32.with(Q4_0)],  Layer { last: Some(F16), ..mkn(1, 256, 8).and(24).plus(Addend::Bias) }),
    row("tiles_gate",             &[F16.with(Q8_0)],  mkn(65, 256, 48).gated(Silu)),
    row("batch_gate",             &[F16.with(Q5_K)],  mkn(19, 768, 41).gated(Silu).normed()),
    row("batch_of_two_formats",   &[F16.with(Q4_K)],  Layer { last: Some(Q6_K), ..mkn(16, 256, 32).and(16).and(17).plus(Addend::Bias) }),

    large("wide_batch_gated",        &[F16.with(Q4_K)], mkn(17, 512, 8501).gated(Silu).normed()),
    large("batch_in_three_parts",    &[F16.with(Q4_K)], Layer { last: Some(Q6_K), ..mkn(6, 2048, 2048).and(1027).and(1024).plus(Addend::Residual) }),
    large("integers_gated",          &[F16.with(Q4_K), BF16.with(Q3_K)], mkn(1, 2304, 1901).gated(Silu).normed()),
    large("integers_in_three_parts", &[F16.with(Q4_K)], Layer { last: Some(Q6_K), ..mkn(1, 4096, 1024).and(515).and(512).normed().plus(Addend::Bias) }),
    large("bytes_gated_in_one_pass", &[F16.with(Q8_0)], mkn(1, 4096, 2049).gated(Silu).normed()),
    large("bytes_gated_by_tens",     &[F32.with(Q8_0)], mkn(1, 2560, 2050).gated(GeluTanh)),
    large("bytes_in_wide_groups",     &[F16.with(Q8_0)], mkn(1, 4096, 2048).and(1027).and(1024).normed().plus(Addend::Bias)),
];

pub fn cases() -> Vec<Case> {
    let types = &pairs(FLOATS, FLOATS);
    let plain =
        Table { name: "linear", is_fusion: false, types, rows: PLAIN, random: Some(random), pose };
    let fused = Table {
        name: "linear_fused",
        is_fusion: true,
        rows: FUSED,
        random: Some(random_fusion),
        ..plain
    };
    let types = &pairs(FLOATS, QUANTIZED);
    let packed =
        Table { name: "linear_quantized", types, rows: QUANTIZED_PLAIN, random: None, ..plain };
    let packed_fused =
        Table { name: "linear_quantized_fused", is_fusion: true, rows: QUANTIZED_FUSED, ..packed };
    [plain, fused, packed, packed_fused].iter().flat_map(Table::cases).collect()
}

fn random(rng: &mut Rng) -> Layer {
    let (most_rows, alignment) = (pick(rng, &[8, 140]), pick(rng, &[1, 8, 32]));
    mkn(length(rng, most_rows), length(rng, 300).next_multiple_of(alignment), length(rng, 140))
}

fn random_fusion(rng: &mut Rng) -> Layer {
    let layer = Layer {
        norm: pick(rng, &[Norm::None, Norm::Private]),
        addend: pick(rng, &[Addend::None, Addend::Bias, Addend::Residual]),
        epilogue: pick(rng, &[Epilogue::None, Epilogue::Gelu, Epilogue::Residual]),
        ..random(rng)
    };
    match rng.u8(..3) {
        0 => layer.gated(pick(rng, &[Silu, GeluTanh])),
        1 => layer.and(length(rng, 70)).and(length(rng, 70)),
        _ => layer,
    }
}

fn pose(layer: Layer, Types { main, other }: Types) -> Problem {
    let Layer { m, k, n, parts, norm, gate, addend, epilogue, scale, last } = layer;
    // Rows of different sizes show a norm that is taken from the wrong one.
    let input = Operand::reals(main, &[1, m, k], move |index, rng| {
        scale * Operand::bell(rng) / (1 + index[1] % 3) as f64
    });
    let mut inputs = vec![input];
    let gains = if other.is_quantized() { F32.main } else { other };
    inputs.extend((norm != Norm::None).then(|| Operand::gain(gains, k)));
    for (part, &n) in n[..parts].iter().enumerate() {
        let other = last.filter(|_| part + 1 == parts).map_or(other, |last| last.main);
        inputs.push(Operand::weight(other, n, k));
        inputs.extend(gate.map(|_| Operand::weight(other, n, k)));
        inputs.extend(match addend {
            Addend::Bias => Some(Operand::random(main, &[n]).constant()),
            Addend::Residual => Some(Operand::random(main, &[1, m, n])),
            Addend::None | Addend::Input => None,
        });
        inputs.extend(match epilogue {
            Epilogue::Residual => Some(Operand::random(main, &[1, m, n])),
            Epilogue::Difference => Some(Operand::random(main, &[n]).constant()),
            Epilogue::None | Epilogue::Gelu => None,
        });
    }
    let formula = formula!(|nn, x| {
        let mut rest = x[1..].iter();
        let mut next = || rest.next().expect("an operand for each step");
        let h = if norm == Norm::None { x[0].clone() } else { nn::rms_norm(&x[0], next(), 1e-6)? };
        let mut outputs = Vec::new();
        for _ in 0..parts {
            let mut y = nn::linear(&h, next())?;
            if let Some(activation) = gate {
                y = nn::gated(&nn::linear(&h, next())?, &y, activation)?;
            }
            y = match addend {
                Addend::None => y,
                Addend::Bias => y.add(next())?,
                Addend::Residual => next().add(&y)?,
                Addend::Input => y.add(&x[0])?,
            };
            outputs.push(match epilogue {
                Epilogue::None => y,
                Epilogue::Gelu => y.gelu()?,
                Epilogue::Residual => y.add(next())?,
                Epilogue::Difference => next().subtract(&y.relu()?)?,
            });
        }
        outputs.extend((norm == Norm::Kept).then_some(h));
        outputs
    });
    Problem::new(inputs, formula)
}
