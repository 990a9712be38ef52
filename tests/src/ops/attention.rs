//! Grouped-query attention. Keys and values past a cache's length or a row's are NaN.

use fastrand::Rng;
use heapwise_core::DType;

use super::{length, pick};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{
    Operand, PORTABLE, Problem, Row, SHARDED, Slope, Table, formula, heavy, large, only, row,
};

#[derive(Clone, Copy)]
struct Attention {
    /// Q's `[batch, tokens, heads, width]`.
    q: [usize; 4],
    keys: usize,
    kv_heads: usize,
    sees: Sees,
    /// The deviation of the scaled scores.
    sharpness: f64,
    /// The mean of Q and K, which shifts all scores by its square.
    mean: f64,
    /// The size of K and V; Q is as much smaller.
    scale: f64,
    /// That of `After`, or one that goes with a mask tensor.
    past: Option<&'static [i64]>,
    window: Option<usize>,
    key_lengths: Option<&'static [i64]>,
    soft_cap: Option<f32>,
    has_sinks: bool,
    /// That of a paged cache, which divides `keys`.
    block_len: Option<usize>,
    /// Whether K and V are q8_0, and so have no NaN.
    is_packed: bool,
}

impl Attention {
    const fn after(self, past: &'static [i64]) -> Self {
        Self { past: Some(past), ..self }
    }

    const fn within(self, window: usize) -> Self {
        Self { window: Some(window), ..self }
    }

    const fn up_to(self, key_lengths: &'static [i64]) -> Self {
        Self { key_lengths: Some(key_lengths), ..self }
    }

    const fn capped(self, soft_cap: f32) -> Self {
        Self { soft_cap: Some(soft_cap), ..self }
    }

    const fn paged(self, block_len: usize) -> Self {
        Self { block_len: Some(block_len), ..self }
    }

    const fn packed(self) -> Self {
        Self { is_packed: true, ..self }
    }

    const fn with_sinks(self) -> Self {
        Self { has_sinks: true, ..self }
    }
}

#[derive(Clone, Copy)]
enum Sees {
    All,
    Causal,
    After(&'static [i64]),
    /// Bools for each row of the batch, which show so many keys.
    Padded(&'static [i64]),
    /// Bools or floats of this dtype, which show so many keys up to a query's own.
    Window(DType, usize),
    /// Floats for each head, of which some are -∞.
    Biased,
}
use Sees::*;

const fn over(q: [usize; 4], keys: usize, kv_heads: usize, sees: Sees) -> Attention {
    Attention {
        q,
        keys,
        kv_heads,
        sees,
        sharpness: 2.0,
        mean: 0.0,
        scale: 1.0,
        past: if let After(past) = sees { Some(past) } else { None },
        window: None,
        key_lengths: None,
        soft_cap: None,
        has_sinks: false,
        block_len: None,
        is_packed: false,
    }
}

const EXTREMES: &[i64] = &[i32::MAX as i64, i32::MIN as i64, 1000];

#[rustfmt::skip]
const ROWS: &[Row<Attention>] = &[
    row("decode_128_groups_of_2",      FLOATS,      over([1, 1, 4, 128], 160, 2, After(&[130]))),
    row("decode_64_groups_of_3",       FLOATS,      over([1, 1, 9, 64], 96, 3, After(&[64]))),
    row("decode_groups_of_8",          &[F16],      over([1, 1, 8, 128], 80, 1, After(&[62]))),
    row("decode_groups_of_1",          &[BF16],     over([2, 1, 3, 64], 70, 3, All)),
    row("decode_first_token",          &[F16],      over([1, 1, 4, 128], 512, 2, After(&[0]))),
    row("decode_long_cache_split",     &[F16, F32], over([1, 1, 2, 128], 2500, 1, After(&[2300]))).also(&SHARDED),
    row("decode_splits_with_no_key",   &[F16],      over([3, 1, 3, 64], 2048, 1, After(&[5, 2047, 256]))).also(&PORTABLE),
    row("decode_width_16",             &[F32],      over([2, 1, 4, 16], 300, 2, After(&[299, 31]))),
    row("decode_width_256",            &[BF16],     over([1, 1, 2, 256], 150, 1, After(&[140]))),
    row("decode_width_80",             &[F16],      over([1, 1, 4, 80], 100, 2, Causal)),
    row("few_tokens_long_cache",       &[F16],      over([2, 3, 4, 128], 600, 2, After(&[510, 0]))),
    row("prefill_128_whole_tiles",     FLOATS,      over([1, 128, 2, 128], 128, 1, Causal)).also(&SHARDED),
    row("prefill_64_ragged_tiles",     FLOATS,      over([1, 83, 3, 64], 128, 1, After(&[0]))).also(&PORTABLE),
    row("prefill_after_a_past",        &[F16],      over([2, 37, 4, 128], 150, 2, After(&[100, 3]))),
    row("prefill_groups_of_8",         &[BF16],     over([1, 20, 8, 64], 65, 1, Causal)),
    row("prefill_with_no_mask",        &[F16],      over([2, 33, 2, 64], 71, 2, All)),
    row("prefill_width_32",            &[F16],      over([1, 40, 4, 32], 40, 2, Causal)),
    row("prefill_width_96",            &[BF16],     over([1, 24, 2, 96], 50, 2, Causal)),
    row("prefill_width_256",           &[F16],      over([1, 34, 2, 256], 48, 1, After(&[9]))),
    row("width_past_any_tuned_kernel", &[BF16],     over([1, 2, 2, 576], 9, 1, Causal)),
    row("odd_width",                   &[F16],      over([2, 5, 2, 17], 23, 1, Causal)),
    row("query_with_no_key_is_zeros",  &[F16, F32], over([1, 40, 2, 64], 17, 1, Causal)),
    row("past_does_not_wrap",          &[F32],      over([3, 2, 2, 64], 40, 1, After(EXTREMES))),
    row("decode_scores_past_exp",      &[F32],      Attention { mean: 3.0, ..over([1, 1, 2, 64], 700, 1, All) }),
    row("prefill_maximum_moves",       &[F16],      Attention { sharpness: 40.0, ..over([1, 32, 2, 64], 200, 1, All) }).also(&SHARDED),
    row("maximum_moves_now_and_then",  &[F16],      Attention { sharpness: 5.0, ..over([1, 32, 2, 64], 900, 1, All) }),
    row("maximum_moves_in_wide_heads", &[F16],      Attention { sharpness: 5.0, ..over([1, 32, 2, 128], 500, 1, All) }),
    row("maximum_moves_under_a_cap",   &[F16],      Attention { sharpness: 5.0, ..over([1, 32, 2, 128], 500, 1, All).capped(30.0) }),
    row("maximum_moves_in_a_window",   &[F16],      Attention { sharpness: 4.0, ..over([1, 128, 4, 128], 428, 1, Causal).within(150).capped(4.0) }),
    row("maximum_moves_past_f16",      &[F16],      Attention { sharpness: 40.0, ..over([1, 64, 2, 128], 364, 1, Causal) }),
    row("maximum_moves_with_a_bias",   &[F16],      Attention { sharpness: 5.0, ..over([1, 32, 2, 128], 300, 1, Biased) }),
    row("maximum_moves_with_padding",  &[F16],      Attention { sharpness: 5.0, ..over([2, 32, 2, 64], 500, 1, Padded(&[500, 301])) }),
    row("maximum_moves_at_width_256",  &[F16],      Attention { sharpness: 5.0, ..over([1, 32, 2, 256], 300, 1, Causal) }),
    row("flat_scores_sum_in_f32",      &[F16],      Attention { sharpness: 0.0, ..over([1, 16, 1, 64], 3000, 1, All) }),
    row("no_keys",                     &[F32],      over([1, 2, 2, 16], 0, 1, All)),
    row("no_tokens",                   &[F16],      over([1, 0, 2, 16], 8, 1, Causal)),
    row("padded_batch",                FLOATS,      over([3, 40, 2, 64], 72, 1, Padded(&[72, 0, 31]))).also(&SHARDED),
    row("padded_decode",               &[F16, F32], over([3, 1, 4, 64], 1301, 2, Padded(&[1301, 0, 70]))).also(&SHARDED),
    row("padded_with_skipped_tiles",   &[F16],      over([2, 17, 2, 64], 515, 1, Padded(&[100, 0]))).also(&PORTABLE),
    row("window_with_skipped_tiles",   &[F16, F32], over([1, 70, 2, 32], 600, 2, Window(DType::Bool, 45))),
    row("window_of_floats",            &[BF16],     over([1, 33, 4, 64], 513, 1, Window(DType::F16, 200))),
    row("bias_for_each_head",          &[F16, F32], over([2, 35, 4, 64], 70, 2, Biased)).also(&SHARDED),
    row("decode_with_a_bias",          &[BF16],     over([1, 1, 6, 128], 333, 2, Biased)),
    row("cache_with_a_mask",           &[F16, F32], over([2, 20, 2, 64], 530, 1, Padded(&[530, 40])).after(&[500, 35])).also(&SHARDED),
    row("decode_cache_with_a_bias",    &[BF16],     over([2, 1, 4, 64], 200, 2, Biased).after(&[150, 0])),
    row("sliding_prefill",             FLOATS,      over([1, 150, 2, 64], 150, 1, Causal).within(37)).also(&SHARDED),
    row("sliding_after_a_past",        &[F16],      over([2, 37, 4, 32], 300, 2, After(&[250, 3])).within(100)).also(&PORTABLE),
    row("sliding_decode",              &[F16, F32], over([3, 1, 2, 64], 1500, 1, After(&[1400, 699, 5])).within(700)).also(&SHARDED),
    row("sliding_window_of_one",       &[F32],      over([1, 18, 2, 16], 20, 2, Causal).within(1)),
    row("sliding_past_the_cache",      &[F32],      over([4, 17, 2, 16], 40, 1, After(&[i32::MAX as i64, i32::MIN as i64, 35, 60])).within(9)),
    row("sliding_window_of_any_size",  &[F32],      over([3, 2, 2, 16], 40, 1, After(EXTREMES)).within(usize::MAX)),
    row("sliding_both_ways",           &[F16, F32], over([1, 130, 2, 32], 130, 2, All).within(20)).also(&SHARDED),
    row("sliding_only_ahead",          &[F32],      over([1, 30, 1, 16], 8, 1, All).within(12)),
    row("sliding_only_behind",         &[F32],      over([1, 3, 1, 16], 30, 1, All).within(12)),
    row("key_lengths",                 FLOATS,      over([4, 40, 2, 64], 150, 1, All).up_to(&[150, 0, 31, 97])).also(&SHARDED),
    row("key_lengths_in_decode",       &[F16],      over([3, 1, 4, 64], 1301, 2, All).up_to(&[1300, 1, 70])).also(&SHARDED),
    row("key_lengths_do_not_wrap",     &[F32],      over([3, 2, 2, 16], 40, 1, All).up_to(EXTREMES)),
    row("soft_cap",                    FLOATS,      over([1, 70, 2, 64], 110, 1, Causal).capped(1.5)).also(&PORTABLE),
    row("soft_cap_in_decode",          &[F16],      over([1, 1, 4, 128], 700, 2, After(&[650])).capped(2.5)).also(&SHARDED),
    row("soft_cap_of_wide_heads",      &[F32],      over([1, 130, 1, 512], 20, 1, Biased).capped(50.0)),
    row("sinks",                       FLOATS,      over([2, 33, 4, 64], 20, 2, Causal).with_sinks()).also(&SHARDED),
    row("sinks_in_decode",             &[BF16],     over([2, 1, 8, 64], 600, 1, After(&[590, 2])).with_sinks()),
    row("all_options",                 &[F16, F32], over([2, 35, 4, 64], 540, 2, Biased).after(&[500, 30]).within(70).up_to(&[520, 540]).capped(3.0).with_sinks()).also(&SHARDED),
    row("paged_decode",                FLOATS,      over([4, 1, 4, 128], 320, 2, After(&[319, 0, -5, 100])).paged(32)).also(&SHARDED),
    row("paged_decode_in_groups_of_8", &[F16],      over([2, 1, 8, 64], 1504, 1, After(&[1400, 31])).paged(32)),
    row("paged_prefill",               &[F16, F32], over([2, 37, 4, 64], 160, 2, After(&[100, -3])).paged(16)).also(&PORTABLE),
    row("paged_in_odd_blocks",         &[BF16],     over([2, 20, 2, 16], 91, 1, Causal).paged(7).within(30).up_to(&[91, 80]).capped(3.0).with_sinks()),
    row("paged_in_one_block",          &[F32],      over([3, 1, 2, 16], 50, 1, All).paged(50)),
    row("paged_with_a_mask",           &[F16],      over([2, 3, 2, 16], 24, 1, Biased).paged(4)),
    row("paged_and_past_any_kernel",   &[F32],      over([2, 1, 2, 576], 12, 1, After(&[9, 2])).paged(4)),
    row("packed_decode",               &[BF16],     over([2, 1, 4, 128], 700, 2, After(&[650, 3])).packed()).also(&SHARDED),
    row("packed_paged_prefill",        &[F16],      over([2, 37, 2, 64], 96, 1, After(&[50, -3])).paged(32).packed()).also(&PORTABLE),
    row("packed_in_three_blocks",      &[F32],      over([1, 18, 2, 96], 24, 1, Biased).paged(4).packed()),
    only("decode_not_through_f16",     &[BF16],     Attention { scale: 1e7, ..over([1, 1, 4, 128], 60, 2, All) }),
    only("prefill_not_through_f16",    &[BF16],     Attention { scale: 1e7, ..over([1, 48, 2, 128], 48, 1, Causal) }),

    heavy("more_queries_than_one_dispatch",  &[F16], over([1, 35_000, 2, 4], 2, 1, All)),
    heavy("batch_that_fills_a_large_gpu",    &[F16], over([67, 1, 8, 128], 12, 4, After(&[11, 3, 0]))),
    heavy("keys_past_a_driver_loop_limit",   &[F32], over([1, 16, 1, 4], 70_000, 1, Causal)),
    heavy("prefill_that_fills_a_large_gpu",  &[F16], over([17, 65, 4, 64], 330, 2, After(&[0, -9, 260, 3, -70, -20, -40, -30]))),
    heavy("paged_prefill_that_fills_a_gpu",  &[F16], over([17, 65, 4, 64], 352, 2, After(&[0, -9, 260, 3, -70, -20, -40, -30])).paged(32)),
    heavy("paged_keys_past_one_sum",         &[F32], over([1, 16, 1, 4], 4800, 1, After(&[4700])).paged(32)),
    large("wide_paged_that_fills_a_gpu",     &[F16, BF16], over([18, 40, 8, 128], 608, 2, After(&[0, -9, 555, 3, -40, 100, -30])).paged(32)),
    large("wide_prefill_that_fills_a_gpu",   &[F16, BF16], over([18, 40, 8, 128], 600, 2, After(&[0, -9, 555, 3, -40, 100, -30, -20, -9]))),
    large("window_that_fills_a_gpu",         &[F16, BF16], over([3, 400, 8, 128], 700, 8, Window(DType::Bool, 150))),
    large("padded_batch_that_fills_a_gpu",   &[F16],  over([9, 70, 8, 64], 513, 8, Padded(&[513, 0, 130, 7]))),
    large("bias_that_fills_a_gpu",           &[BF16], over([9, 70, 8, 64], 130, 8, Biased)),
    large("sliding_that_fills_a_gpu",        &[F16, BF16], over([3, 400, 8, 128], 700, 8, Causal).within(150).capped(3.0)),
    large("key_lengths_that_fill_a_gpu",     &[F16, BF16], over([9, 70, 8, 64], 513, 8, All).up_to(&[513, 0, 130, 7]).with_sinks()),
    large("more_tiles_than_a_gpu_has_units", &[F16], over([23, 65, 8, 128], 130, 2, All)),
    large("long_and_short_tiles_in_pairs",   &[F16], over([80, 65, 8, 64], 140, 2, Causal)),
    large("wide_queries_in_tall_tiles",      &[F16], over([66, 65, 8, 128], 20, 2, All)),
    large("vast_scores_that_fill_a_gpu",     &[BF16], Attention { sharpness: 1e10, ..over([12, 65, 8, 64], 40, 2, All) }),
    large("decode_at_depth",                 FLOATS, over([1, 1, 4, 128], 16_384, 2, After(&[16_000]))),
    large("prefill_of_512",                  FLOATS, over([1, 512, 4, 128], 640, 2, After(&[100]))),
    large("decode_past_a_driver_loop_limit", &[F16], over([1, 1, 2, 8], 600_000, 1, All)),
    large("large_batch_in_groups_of_3",      FLOATS, over([90, 1, 9, 64], 70, 3, After(&[69, 3, 40]))),
    large("large_batch_in_groups_of_8",      FLOATS, over([16, 1, 16, 64], 1100, 2, After(&[1099, 3, 400]))),
];

pub fn cases() -> Vec<Case> {
    Table {
        name: "attention",
        is_fusion: false,
        types: FLOATS,
        rows: ROWS,
        random: Some(random),
        pose,
    }
    .cases()
}

fn random(rng: &mut Rng) -> Attention {
    let (kv_heads, most_tokens) = (rng.usize(1..=2), pick(rng, &[2, 70]));
    let (heads, width) = (kv_heads * pick(rng, &[1, 2, 3, 4]), pick(rng, &[16, 24, 64, 64, 128]));
    let q = [rng.usize(1..=2), length(rng, most_tokens), heads, width];
    let sees =
        pick(rng, &[All, Causal, After(&[31, 0]), After(&[-1, 64]), Padded(&[9, 150]), Biased]);
    Attention {
        window: pick(rng, &[None, None, Some(5), Some(48)]),
        key_lengths: pick(rng, &[None, None, None, Some(&[70, 3][..])]),
        soft_cap: pick(rng, &[None, None, None, Some(2.0)]),
        has_sinks: rng.u8(..4) == 0,
        ..over(q, length(rng, 200), kv_heads, sees)
    }
}

fn mask(Attention { q, keys, sees, .. }: Attention, main: DType) -> Option<Operand> {
    let [batch, tokens, heads, _] = q;
    let is_in_window = move |index: &[usize], width: usize| {
        (index[0] + keys).checked_sub(tokens + index[1]).is_some_and(|behind| behind < width)
    };
    Some(match sees {
        All | Causal | After(_) => return None,
        Padded(lengths) => Operand::integers(DType::Bool, &[batch, 1, 1, keys], move |index, _| {
            i64::from((index[3] as i64) < lengths[index[0] % lengths.len()])
        }),
        Window(DType::Bool, width) => {
            Operand::integers(DType::Bool, &[tokens, keys], move |index, _| {
                is_in_window(index, width).into()
            })
        }
        Window(dtype, width) => Operand::reals(dtype, &[tokens, keys], move |index, rng| {
            if is_in_window(index, width) { Operand::bell(rng) } else { f64::NEG_INFINITY }
        }),
        Biased => Operand::reals(main, &[heads, tokens, keys], |_, rng| {
            if rng.u8(..8) == 0 { f64::NEG_INFINITY } else { 2.0 * Operand::bell(rng) }
        }),
    })
}

fn pose(attention: Attention, Types { main, .. }: Types) -> Problem {
    let Attention { q, keys, kv_heads, sees, sharpness, mean, scale, .. } = attention;
    let Attention { past, window, key_lengths, soft_cap, has_sinks, block_len, .. } = attention;
    let [batch, tokens, heads, width] = q;
    // The blocks of the rows take turns, from the end of a paged cache to its start.
    let (columns, each) = block_len.map_or((1, keys), |length| (keys / length, length));
    let blocks = batch * columns;
    let table = Operand::integers(DType::I32, &[batch, columns], move |index, _| match index {
        [0, 0] => -1,
        _ => (blocks - 1 - index[1] * batch - index[0]) as i64,
    });
    let stored = if attention.is_packed { DType::Q8_0 } else { main };
    let cache = |mean: f64| {
        Operand::reals(stored, &[blocks, each, kv_heads, width], move |index, rng| {
            let turn = block_len.map_or(index[0], |_| blocks - 1 - index[0]);
            let (row, key) = (turn % batch, turn / batch * each + index[1]);
            let is_before = |counts: Option<&[i64]>, more: usize| {
                counts.is_none_or(|own| (key as i64) < own[row % own.len()] + more as i64)
            };
            let is_seen = is_before(past, tokens) && is_before(key_lengths, 0);
            if is_seen { mean + scale * Operand::bell(rng) } else { f64::NAN }
        })
    };
    let sink = |index: &[usize], rng: &mut Rng| match index[0] {
        1 => f64::NEG_INFINITY,
        _ => 3.0 + 2.0 * Operand::bell(rng),
    };
    let optional = [
        past.map(|past| Operand::per_row(batch, past)),
        key_lengths.map(|lengths| Operand::per_row(batch, lengths)),
        mask(attention, main),
        has_sinks.then(|| Operand::reals(main, &[heads], sink)),
        block_len.map(|_| table),
    ];
    let given = optional.each_ref().map(Option::is_some);
    let queries = Operand::spread(main, &q, 2.0 * mean, sharpness / scale).with_slope(
        if block_len.is_some() || attention.is_packed { Slope::Kinked } else { Slope::Smooth },
    );
    // A replay writes new contents to its inputs, which the suite cannot do to packed ones.
    let [k, v] =
        [mean, 0.5].map(cache).map(|own| if attention.is_packed { own.constant() } else { own });
    let inputs = [queries, k, v].into_iter().chain(optional.into_iter().flatten());
    let formula = formula!(|nn, x| {
        // Not the usual 1 / √width, which a kernel might assume.
        let mut options = nn::AttentionOptions::new(0.9 / (width as f32).sqrt());
        let mut rest = x[3..].iter();
        [options.past, options.key_lengths, options.mask, options.sinks, options.block_table] =
            given.map(|is_given| is_given.then(|| rest.next()).flatten());
        (options.causal, options.window, options.soft_cap) =
            (matches!(sees, Causal), window, soft_cap);
        [nn::attention_with(&x[0], &x[1], &x[2], options)?]
    });
    Problem::new(Vec::from_iter(inputs), formula)
}
