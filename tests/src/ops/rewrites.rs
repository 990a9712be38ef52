//! Each spelling that a rewrite should find, and near misses that it must leave alone.

use heapwise_core::DType;

use super::inputs::Input::{self, Any, Around, Ids, Listed, Truths, Weight, Whole};
use super::inputs::{self, On, on};
use super::spellings::{Count, full, rms_norm, rope, scores};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Table, row};
use Outcome::{Becomes, Lacks};

/// What the graph should hold after its rewrites, apart from views and casts.
#[derive(Clone, Copy)]
#[cfg_attr(not(test), expect(dead_code, reason = "it is the same on every backend"))]
enum Outcome {
    Becomes(&'static str),
    Lacks(&'static str),
}

/// A row's name, the types of its quick case, its outcome and its formula.
type Spelling = (&'static str, Types, Outcome, On);

const HIDDEN: f64 = f64::NEG_INFINITY;

const ROWS: Input = Around(&[3, 5, 40], 0.5, 1.0);
const SQUARE: Input = Around(&[24, 24], 0.5, 1.0);
const GAIN: Input = Weight(&[40], 1.0, 0.25);

#[rustfmt::skip]
const NORMS: &[Spelling] = &[
    ("rms_through_f32", F16, Becomes("rms_norm"), on!(ROWS, GAIN => |x| [rms_norm!(x[0], x[1])])),
    ("rms_of_a_transpose", BF16, Becomes("rms_norm"), on!(ROWS, GAIN => |x| [rms_norm!(x[0].transpose(0, 1)?, x[1])])),
    ("rms_as_a_quotient_of_a_sum", F32, Becomes("rms_norm"), on!(ROWS => |x|
        [x[0].divide(&x[0].multiply(&x[0])?.sum(2, false)?.divide(40.0)?.add(0.25)?.sqrt()?.expand_dims(2)?)?])),
    ("rms_with_a_weight_for_each_row", F32, Becomes("rms_norm multiply"), on!(SQUARE, Weight(&[24, 1], 1.0, 0.25) =>
        |x| [rms_norm!(x[0], x[1])])),
    ("rms_with_one_weight_before_a_matmul", F16, Becomes("rms_norm matmul"), on!(ROWS, Any(&[1]), Any(&[40, 8]) =>
        |x| [rms_norm!(x[0], x[1]).matmul(&x[2])?])),
    ("rms_of_another_tensor", F32, Lacks("rms_norm"), on!(ROWS, ROWS => |x|
        [x[0].multiply(&x[1].square()?.mean(-1, true)?.rsqrt()?)?])),
    ("rms_of_rows_that_scales_columns", F32, Lacks("rms_norm"), on!(SQUARE => |x|
        [x[0].multiply(&x[0].square()?.mean(-1, false)?.rsqrt()?)?])),
    ("rms_of_columns_that_scales_rows", F16, Lacks("rms_norm"), on!(SQUARE => |x|
        [x[0].multiply(&x[0].square()?.mean(0, false)?.rsqrt()?.expand_dims(1)?)?])),
    ("rms_over_another_count", F32, Lacks("rms_norm"), on!(ROWS => |x|
        [x[0].multiply(&x[0].square()?.sum(-1, true)?.divide(39.0)?.rsqrt()?)?])),
    ("rms_with_eps_outside_the_root", F32, Lacks("rms_norm"), on!(ROWS => |x|
        [x[0].divide(&x[0].square()?.mean(-1, true)?.sqrt()?.add(0.25)?)?])),
    ("rms_with_a_negative_eps", F32, Lacks("rms_norm"), on!(ROWS => |x|
        [x[0].multiply(&x[0].square()?.mean(-1, true)?.add(-0.125)?.rsqrt()?)?])),

    ("layer_norm_with_weight_and_bias", F16, Becomes("layer_norm"), on!(ROWS, GAIN, GAIN => |x| {
        let centred = x[0].subtract(&x[0].mean(-1, true)?)?;
        let deviation = centred.square()?.mean(-1, true)?.add(1e-5)?.sqrt()?;
        [centred.divide(&deviation)?.multiply(&x[1])?.add(&x[2])?]
    })),
    ("layer_norm_by_var", F32, Becomes("layer_norm"), on!(ROWS => |x|
        [x[0].subtract(&x[0].mean(-1, true)?)?.multiply(&x[0].var(-1, 0.0, true)?.add(1e-5)?.rsqrt()?)?])),
    ("layer_norm_with_the_bias_first", F32, Becomes("layer_norm multiply"), on!(ROWS, GAIN, GAIN => |nn, x|
        [nn::layer_norm(&x[0], None, None, 1e-5)?.add(&x[1])?.multiply(&x[2])?])),
    ("layer_norm_by_the_sample_variance", F32, Lacks("layer_norm"), on!(ROWS => |x|
        [x[0].subtract(&x[0].mean(-1, true)?)?.divide(&x[0].var(-1, 1.0, true)?.sqrt()?)?])),

    ("softmax_less_its_max", BF16, Becomes("softmax"), on!(ROWS => |x| {
        let powers = x[0].subtract(&x[0].max(-1, true)?)?.exp()?;
        [powers.divide(&powers.sum(-1, true)?)?]
    })),
    ("softmax_summed_down_columns", F32, Lacks("softmax"), on!(SQUARE => |x| {
        let powers = x[0].subtract(&x[0].max(-1, true)?)?.exp()?;
        [powers.divide(&powers.sum(0, true)?)?]
    })),
    ("batch_norm_of_constants", F16, Becomes("batch_norm"), on!(Any(&[2, 40, 3, 3]), GAIN, GAIN, GAIN, GAIN => |nn, x|
        [nn::batch_norm(&x[0], &x[1], &x[2], Some(&x[3]), Some(&x[4]), 0.125)?])),
];

#[rustfmt::skip]
const SIMPLE: &[Spelling] = &[
    ("a_common_subexpression", F32, Becomes("exp add"), on!(ROWS => |x| [x[0].exp()?.add(&x[0].exp()?)?])),
    ("the_same_op_with_another_number", F32, Becomes("add add multiply"), on!(ROWS => |x|
        [x[0].add(1.0)?.multiply(&x[0].add(2.0)?)?])),
    ("times_and_over_one", F16, Becomes("exp"), on!(ROWS => |x| [x[0].multiply(1.0)?.divide(1.0)?.exp()?])),
    ("a_cast_there_and_back", BF16, Becomes(""), on!(ROWS => |x| [x[0].astype(DType::F32)?.astype(x[0].dtype())?])),
    ("casts_that_round", F32, Becomes(""), on!(ROWS => |x|
        [DType::BF16, DType::I32].map(|by| x[0].astype(by).unwrap().astype(x[0].dtype()).unwrap()))),
];

const HEADS: Input = Any(&[2, 3, 5, 32]);
const TABLE: Input = Any(&[5, 32]);
const HALF_TABLE: Input = Any(&[5, 16]);

#[rustfmt::skip]
const ROPES: &[Spelling] = &[
    ("rotate_half", F16, Becomes("rope"), on!(HEADS, TABLE, TABLE => |x| [rope!(x[0], x[1], x[2])])),
    ("q_and_k_with_a_table_for_each_row", BF16, Becomes("rope rope"),
        on!(Any(&[2, 5, 4, 64]), Any(&[2, 5, 2, 64]), Any(&[2, 5, 1, 64]), Any(&[2, 5, 1, 64]) => |x|
            [rope!(x[0], x[2], x[3]), rope!(x[1], x[2], x[3])])),
    ("in_f32_between_casts", F16, Becomes("rope"), on!(HEADS, TABLE, TABLE => |x| {
        let [wide, cos, sin] = [0, 1, 2].map(|at| x[at].astype(DType::F32));
        [rope!(wide?, cos?, sin?).astype(x[0].dtype())?]
    })),
    ("two_halves_joined", F32, Becomes("rope"), on!(HEADS, HALF_TABLE, HALF_TABLE => |x| {
        let (u, v) = (x[0].narrow(3, 0, 16)?, x[0].narrow(3, 16, 16)?);
        let first = u.multiply(&x[1])?.subtract(&v.multiply(&x[2])?)?;
        [Values::concat(&[first, u.multiply(&x[2])?.add(&v.multiply(&x[1])?)?], 3)?]
    })),
    ("interleaved_pairs_stacked", F16, Becomes("rope"), on!(HEADS, HALF_TABLE, HALF_TABLE => |x| {
        let pairs = x[0].reshape(&[2, 3, 5, 16, 2])?.unstack(4)?;
        let first = pairs[0].multiply(&x[1])?.subtract(&pairs[1].multiply(&x[2])?)?;
        let second = pairs[1].multiply(&x[1])?.add(&pairs[0].multiply(&x[2])?)?;
        [Values::stack(&[first, second], 4)?.reshape(&[2, 3, 5, 32])?]
    })),
    ("part_of_an_odd_head", F32, Becomes("rope"), on!(Any(&[7, 13]), Any(&[7, 6]), Any(&[7, 6]) => |x|
        [rope!(x[0].narrow(1, 1, 6)?, x[1], x[2])])),
    ("with_no_negation", F32, Lacks("rope"), on!(HEADS, TABLE, TABLE => |x| {
        let swapped = Values::concat(&[x[0].narrow(3, 16, 16)?, x[0].narrow(3, 0, 16)?], 3)?;
        [x[0].multiply(&x[1])?.add(&swapped.multiply(&x[2])?)?]
    })),
    ("with_uneven_halves", F32, Lacks("rope"), on!(HEADS, TABLE, TABLE => |x| {
        let turned = Values::concat(&[x[0].narrow(3, 20, 12)?.negative()?, x[0].narrow(3, 0, 20)?], 3)?;
        [x[0].multiply(&x[1])?.add(&turned.multiply(&x[2])?)?]
    })),
    ("with_a_table_for_each_head", F16, Lacks("rope"), on!(HEADS, HEADS, HEADS => |x| [rope!(x[0], x[1], x[2])])),
];

const Q: Input = Any(&[2, 4, 9, 16]);
const SHARED: Input = Any(&[2, 2, 9, 16]);
const CACHE: Input = Any(&[2, 4, 20, 16]);
const POSITIONS: Input = Whole(&[2, 1, 1, 1], 0, 11);
/// It repeats after 10 elements, so it cannot be read as a triangle of 9 by 9.
const BAND: Input =
    Listed(&[9, 9], &[0.0, HIDDEN, HIDDEN, HIDDEN, HIDDEN, HIDDEN, HIDDEN, 0.0, 0.0, 0.0]);

/// Attention on the first three inputs, with this done to its scores.
macro_rules! attention {
    ($($input:expr),+ => |$x:ident, $scores:ident| $logits:expr) => {
        on!($($input),+ => |nn, $x| {
            let $scores = scores!($x[0], $x[1]);
            [nn::softmax(&$logits, -1)?.matmul(&$x[2])?]
        })
    };
}

#[rustfmt::skip]
const ATTENTIONS: &[Spelling] = &[
    ("with_no_mask", F16, Becomes("attention"), attention!(Q, CACHE, CACHE => |x, scores| scores)),
    ("plus_an_upper_triangle", BF16, Becomes("attention"), attention!(Q, Q, Q => |x, scores|
        scores.add(&full!(x[0], [9, 9], HIDDEN).triu(1)?)?)),
    ("with_a_finite_filler_and_an_offset", F32, Becomes("attention"), attention!(Q, CACHE, CACHE => |x, scores|
        full!(x[0], [9, 20], 1.0).tril(11)?.equal(0.0)?.r#where(&full!(x[0], [], -65504.0), &scores)?)),
    ("after_a_past_for_each_row", F16, Becomes("attention"), attention!(Q, CACHE, CACHE, POSITIONS => |x, scores| {
        let places = x[0].count(9)?.expand_dims(1)?.add(&x[3].astype(DType::I32)?)?;
        x[0].count(20)?.less_equal(&places)?.r#where(&scores, HIDDEN)?
    })),
    ("all_queries_before_one_position", F32, Becomes("attention"), attention!(Q, CACHE, CACHE, POSITIONS => |x, scores|
        x[0].count(20)?.less(&x[3].astype(DType::I32)?.add(1i64)?)?.r#where(&scores, HIDDEN)?)),
    ("with_repeated_heads_and_a_scaled_q", F16, Becomes("attention"), on!(Q, SHARED, SHARED => |nn, x| {
        let scores = x[0].divide(4.0)?.matmul(&x[1].repeat(2, 1)?.transpose(2, 3)?)?;
        [nn::softmax(&scores, -1)?.matmul(&x[2].repeat(2, 1)?)?]
    })),
    ("with_tiled_heads", F32, Becomes("attention"), on!(Q, SHARED, SHARED => |nn, x|
        [nn::softmax(&scores!(x[0], x[1].tile(&[2, 1, 1])?), -1)?.matmul(&x[2].tile(&[2, 1, 1])?)?])),
    ("with_only_the_keys_repeated", F32, Becomes("attention"), on!(Q, SHARED, Q => |nn, x|
        [nn::softmax(&scores!(x[0], x[1].repeat(2, 1)?), -1)?.matmul(&x[2])?])),
    ("of_matrices_with_softmax_spelled_out", F32, Becomes("attention"), on!(SQUARE, SQUARE, SQUARE => |x| {
        let scores = scores!(x[0], x[1]);
        let powers = scores.subtract(&scores.max(-1, true)?)?.exp()?;
        [powers.divide(&powers.sum(-1, true)?)?.matmul(&x[2])?]
    })),
    ("that_sees_the_future", F32, Lacks("attention"), attention!(Q, Q, Q => |x, scores|
        scores.add(&full!(x[0], [9, 9], HIDDEN).tril(-1)?)?)),
    ("in_a_sliding_window", F32, Lacks("attention"), attention!(Q, Q, Q => |x, scores|
        full!(x[0], [9, 9], 1.0).tril(0)?.triu(-3)?.greater(0.0)?.r#where(&scores, HIDDEN)?)),
    ("with_a_mild_penalty", F32, Lacks("attention"), attention!(Q, Q, Q => |x, scores|
        scores.add(&full!(x[0], [9, 9], -3.0).triu(1)?)?)),
    ("with_a_first_row_all_filler", F32, Lacks("attention"), attention!(Q, Q, Q => |x, scores|
        full!(x[0], [9, 9], 1.0).tril(-1)?.greater(0.0)?.r#where(&scores, -65504.0)?)),
    ("with_a_mask_that_is_an_input", F16, Lacks("attention"), attention!(Q, Q, Q, BAND => |x, scores| scores.add(&x[3])?)),
    ("with_softmax_over_the_queries", F32, Lacks("attention"), on!(Q, Q, Q => |nn, x|
        [nn::softmax(&scores!(x[0], x[1]), -2)?.matmul(&x[2])?])),
    ("with_transposed_weights", F32, Lacks("attention"), on!(Q, Q, Q => |nn, x|
        [nn::softmax(&scores!(x[0], x[1]), -1)?.transpose(2, 3)?.matmul(&x[2])?])),
];

const TOKEN: Input = Any(&[2, 4, 1, 16]);

/// Their other dtype is that of the positions, of which some lie outside the cache.
#[rustfmt::skip]
const CACHES: &[Spelling] = &[
    ("where_at_a_position_for_each_row", F16.with(I32), Becomes("write_cache"), on!(CACHE, TOKEN, Ids(&[2, 1, 1, 1], 20) => |x|
        [x[0].count(20)?.astype(x[2].dtype())?.expand_dims(1)?.equal(&x[2])?.r#where(&x[1], &x[0])?])),
    ("where_one_slot_on", F32.with(I32), Becomes("write_cache"), on!(Any(&[7, 24]), Any(&[24]), Whole(&[], -2, 7) => |x|
        [x[2].astype(DType::I32)?.add(1i64)?.equal(&x[0].count(7)?.expand_dims(1)?)?.r#where(&x[1], &x[0])?])),
    ("index_copy_of_one_token", BF16.with(I64), Lacks("index_copy"), on!(CACHE, TOKEN, Ids(&[1], 20) => |x|
        [x[0].index_copy(&x[2], &x[1], 2)?])),
    ("where_up_to_a_position", F32.with(I32), Lacks("write_cache"), on!(CACHE, TOKEN, POSITIONS => |x|
        [x[0].count(20)?.expand_dims(1)?.less_equal(&x[2].astype(DType::I32)?)?.r#where(&x[1], &x[0])?])),
    ("where_with_its_sides_swapped", F32.with(I32), Lacks("write_cache"), on!(CACHE, TOKEN, POSITIONS => |x|
        [x[0].count(20)?.expand_dims(1)?.equal(&x[2].astype(DType::I32)?)?.r#where(&x[0], &x[1])?])),
    ("where_at_a_position_for_each_head", F16.with(I32), Lacks("write_cache"), on!(CACHE, TOKEN, Whole(&[4, 1, 1], 0, 19) => |x|
        [x[0].count(20)?.expand_dims(1)?.equal(&x[2].astype(DType::I32)?)?.r#where(&x[1], &x[0])?])),
    ("where_at_any_slots", F32.with(I32), Lacks("write_cache"), on!(CACHE, TOKEN, Truths(&[20, 1], 4) => |x|
        [x[2].r#where(&x[1], &x[0])?])),
];

const WITH_POSITIONS: &[Types] = &[F32.with(I32), F16.with(I32), BF16.with(I64)];

const TABLES: [(&str, &[Types], &[Spelling]); 5] = [
    ("plain_ops", FLOATS, SIMPLE),
    ("plain_norm", FLOATS, NORMS),
    ("plain_rope", FLOATS, ROPES),
    ("plain_attention", FLOATS, ATTENTIONS),
    ("plain_cache", WITH_POSITIONS, CACHES),
];

pub fn cases() -> Vec<Case> {
    let cases = |(name, types, spellings): (_, _, &'static [Spelling])| {
        let rows = spellings
            .iter()
            .map(|(name, types, _, on)| row(name, std::slice::from_ref(types), *on));
        let rows = &Vec::from_iter(rows);
        Table { name, is_fusion: true, types, rows, random: None, pose: inputs::pose }.cases()
    };
    TABLES.into_iter().flat_map(cases).collect()
}

#[cfg(test)]
mod tests {
    use heapwise_core::{Device, DeviceOptions, Tracer};

    use super::*;
    use crate::table::traced::Traced;

    /// `clip` brings an i64 position into the range of an i32.
    const UNCOUNTED: [&str; 10] = [
        "as_strided",
        "astype",
        "broadcast_to",
        "clip",
        "contiguous",
        "expand_dims",
        "narrow",
        "permute_dims",
        "reshape",
        "squeeze",
    ];

    #[test]
    fn each_spelling_is_rewritten_and_no_near_miss_is() {
        let options = DeviceOptions::default();
        let device =
            Device::from_backend(heapwise_backend_cpu::open(0, &options).unwrap(), &options)
                .unwrap();
        let mut wrong = Vec::new();
        for (table, every_type, spellings) in TABLES {
            for (&(name, _, outcome, on), types) in
                spellings.iter().flat_map(|own| every_type.iter().map(move |types| (own, types)))
            {
                let problem = inputs::pose(on, *types);
                let traced = Traced::new(Tracer::new(&device), &problem, &[], 1);
                let graph = traced.and_then(|mut own| own.verify(&problem));
                let graph =
                    graph.unwrap_or_else(|error| panic!("{table}::{name}::{types}: {error}"));
                let ops =
                    graph.lines().filter_map(|line| line.split_once(" = ")?.1.split('(').next());
                let ops = Vec::from_iter(ops.filter(|op| !UNCOUNTED.contains(op)));
                let holds = match outcome {
                    Becomes(wanted) => ops.join(" ") == wanted,
                    Lacks(op) => !ops.contains(&op),
                };
                wrong.extend(
                    (!holds).then(|| format!("{table}::{name}::{types}: {}", ops.join(" "))),
                );
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}
