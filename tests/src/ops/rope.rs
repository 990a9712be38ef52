//! Rotary position embedding, alone and with the norms and cache writes that fuse into it.

use fastrand::Rng;
use heapwise_core::DType;
use heapwise_core::nn::RopeLayout::{self, HalfSplit, Interleaved};

use super::{length, pick};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{
    Operand, Problem, Row, SHARDED, Slope, Table, formula, heavy, large, only, row,
};

#[derive(Clone, Copy)]
struct Rope {
    /// Q's `[batch, tokens, heads, width]`.
    q: [usize; 4],
    kv_heads: usize,
    layout: RopeLayout,
    place: Place,
    /// Whether Q and K are normalised first, by weights in the other dtype.
    norms: bool,
    /// The number of caches written: none, K's, or V's too.
    caches: usize,
    capacity: usize,
    /// Whether attention over the caches follows, which a backend may merge with the rope.
    attends: bool,
    /// That attention's window, which goes with a soft cap.
    window: Option<usize>,
    /// How far from its position a token is cached. Only 0 may be fused.
    cache_shift: i64,
    scale: f64,
    /// The elements of a head that turn, if not all.
    part: Option<usize>,
    /// Whether the caches are paged, in as many blocks of `capacity` tokens as there are rows.
    is_paged: bool,
}

#[derive(Clone, Copy)]
enum Place {
    After(&'static [i64]),
    /// Unordered ids below a limit.
    Ids(DType, i64),
}
use Place::*;

const FAR: i64 = 1 << 20;

const fn rope(q: [usize; 4], kv_heads: usize, layout: RopeLayout, place: Place) -> Rope {
    Rope {
        q,
        kv_heads,
        layout,
        place,
        norms: false,
        caches: 0,
        capacity: 48,
        attends: false,
        window: None,
        cache_shift: 0,
        scale: 1.0,
        part: None,
        is_paged: false,
    }
}

impl Rope {
    const fn normed(self) -> Self {
        Self { norms: true, ..self }
    }

    const fn turning(self, part: usize) -> Self {
        Self { part: Some(part), ..self }
    }

    const fn cached(self, caches: usize) -> Self {
        Self { caches, ..self }
    }

    const fn paged(self) -> Self {
        Self { is_paged: true, ..self }
    }

    const fn attending(self, capacity: usize) -> Self {
        Self { caches: 2, capacity, attends: true, ..self }
    }
}

#[rustfmt::skip]
const PLAIN: &[Row<Rope>] = &[
    row("half_split",              FLOATS,      rope([1, 1, 16, 128], 8, HalfSplit, After(&[517]))),
    row("interleaved",             FLOATS,      rope([1, 5, 4, 64], 2, Interleaved, After(&[3]))).also(&SHARDED),
    row("rows_of_different_pasts", &[F16],      rope([3, 19, 9, 64], 3, HalfSplit, After(&[0, 40, 7]))),
    row("ids_in_any_order",        &[F32],      rope([2, 9, 2, 32], 2, HalfSplit, Ids(DType::I32, 4096))),
    row("i64_ids",                 &[BF16],     rope([2, 9, 2, 32], 1, Interleaved, Ids(DType::I64, FAR))),
    row("large_positions",         &[F32, F16], rope([3, 4, 2, 128], 1, HalfSplit, After(&[40_959, 131_071, FAR - 4]))),
    row("odd_number_of_pairs",     &[F16],      rope([2, 7, 3, 10], 1, HalfSplit, After(&[11, 2]))),
    row("one_pair",                &[BF16],     rope([1, 3, 1, 2], 1, HalfSplit, After(&[1]))),
    row("wide_heads",              &[F32],      rope([1, 3, 2, 1100], 1, Interleaved, After(&[100]))),
    row("no_tokens",               &[F32],      rope([2, 0, 2, 16], 2, HalfSplit, After(&[5]))),
    only("bf16_not_through_f16",   &[BF16],     Rope { scale: 1e7, ..rope([1, 2, 2, 64], 2, HalfSplit, After(&[5])) }),

    heavy("more_tokens_than_one_dispatch", &[F16], rope([1, 70_000, 1, 2], 1, Interleaved, After(&[9]))),
    large("prefill",                       FLOATS, rope([1, 512, 16, 128], 8, HalfSplit, After(&[0]))),
];

#[rustfmt::skip]
const PARTIAL: &[Row<Rope>] = &[
    row("a_quarter",            &[F32, F16], rope([2, 3, 4, 64], 2, HalfSplit, After(&[5, 90])).turning(16)),
    row("interleaved_odd_head", &[BF16],     rope([2, 5, 3, 15], 1, Interleaved, Ids(DType::I32, 999)).turning(6)),
    row("no_frequencies",       &[F32],      rope([1, 2, 2, 8], 2, HalfSplit, After(&[3])).turning(0)),
];

#[rustfmt::skip]
const FUSED: &[Row<Rope>] = &[
    row("partial_stays_whole",    &[F16_BF16], rope([2, 3, 4, 64], 2, HalfSplit, After(&[4, 9])).turning(32).normed().cached(2)),
    row("norms",                  &[F32_BF16], rope([2, 3, 4, 64], 2, HalfSplit, After(&[4, 9])).normed()),
    row("norms_with_ids",         &[F16],      rope([2, 3, 4, 32], 2, Interleaved, Ids(DType::I64, 999)).normed()),
    row("k_cached",               &[BF16],     rope([2, 3, 4, 64], 2, Interleaved, After(&[4, 9])).cached(1)),
    row("k_and_v_cached",         &[F16, F32], rope([1, 1, 9, 64], 3, HalfSplit, After(&[47])).cached(2)),
    row("decode_step",            &[F16_BF16, BF16, F32_BF16], rope([1, 1, 16, 128], 8, HalfSplit, After(&[21])).normed().cached(2)),
    row("prefill_of_two_rows",    &[F16_BF16], rope([2, 33, 4, 128], 2, HalfSplit, After(&[0, 15])).normed().cached(2)),
    row("outside_the_cache",      &[F16_BF16], rope([3, 5, 2, 64], 1, HalfSplit, After(&[46, 48, -2])).normed().cached(2)),
    row("odd_number_of_pairs",    &[BF16],     rope([2, 3, 3, 6], 1, HalfSplit, After(&[1, 6])).normed().cached(2)),
    row("norm_of_wide_heads",     &[F16_BF16], rope([1, 2, 2, 256], 1, Interleaved, After(&[8])).normed().cached(2)),
    row("paged_decode_step",      &[F16_BF16, F32], rope([6, 1, 4, 128], 2, HalfSplit, After(&[21, 0, 900])).normed().cached(2).paged()),
    row("paged_with_ids",         &[BF16],     rope([2, 5, 3, 6], 1, Interleaved, Ids(DType::I32, 999)).cached(1).paged()),
    row("cached_at_another_past", &[F32],      Rope { cache_shift: 3, ..rope([2, 2, 2, 32], 2, HalfSplit, After(&[4, 9])).cached(2) }),
];

#[rustfmt::skip]
const ATTENDED: &[Row<Rope>] = &[
    row("sliding_with_a_soft_cap", &[F16, F32], Rope { window: Some(40), ..rope([4, 1, 4, 64], 2, HalfSplit, After(&[150, 39, 0, 210])).attending(200) }),
    row("new_key_in_any_split",  &[F16_BF16], rope([3, 1, 2, 128], 1, HalfSplit, After(&[0, 512, 1099])).normed().attending(1100)),
    row("new_key_has_no_room",   &[F16_BF16], rope([3, 1, 2, 128], 1, HalfSplit, After(&[48, -1, 500])).normed().attending(48)),
    row("groups_share_the_key",  &[BF16],     rope([2, 1, 6, 64], 2, Interleaved, After(&[9, 70])).attending(80)),
    row("rows_share_a_block",    &[F16],      rope([4, 1, 4, 64], 2, HalfSplit, After(&[39, 12])).attending(40).paged()),
    row("tokens_see_each_other", &[F32],      rope([1, 3, 2, 64], 1, HalfSplit, After(&[30])).attending(40)),
];

pub fn cases() -> Vec<Case> {
    let mixed = &pairs(FLOATS, FLOATS);
    let plain =
        Table { name: "rope", is_fusion: false, types: FLOATS, rows: PLAIN, random: None, pose };
    let fused = Table {
        name: "rope_fused",
        is_fusion: true,
        types: mixed,
        rows: FUSED,
        random: Some(random),
        pose,
    };
    let attended = Table { name: "rope_attention", rows: ATTENDED, random: None, ..fused };
    let partial = Table { name: "partial_rope", rows: PARTIAL, ..plain };
    [plain, fused, attended, partial].iter().flat_map(Table::cases).collect()
}

fn random(rng: &mut Rng) -> Rope {
    let kv_heads = rng.usize(1..=3);
    let q = [rng.usize(1..=3), length(rng, 20), kv_heads * rng.usize(1..=3), 2 * length(rng, 64)];
    let plain = rope(q, kv_heads, pick(rng, &[HalfSplit, Interleaved]), After(&[13, 0, 40]));
    Rope { norms: rng.bool(), caches: rng.usize(..=2), ..plain }
}

/// The frequencies of a head of this width, as Qwen3 has them.
pub fn frequencies(width: usize) -> Operand {
    let frequency =
        move |index: &[usize], _: &mut _| 1e6f64.powf(-2.0 * index[0] as f64 / width as f64);
    Operand::reals(DType::F32, &[width / 2], frequency).constant().with_slope(Slope::Rounded)
}

fn pose(rope: Rope, Types { main, other }: Types) -> Problem {
    let Rope { q, kv_heads, layout, place, norms, scale, part, .. } = rope;
    let Rope { caches, capacity, cache_shift, attends, window, is_paged, .. } = rope;
    let [batch, tokens, _, width] = q;
    let kv = [batch, tokens, kv_heads, width];
    let mut inputs = Vec::from([q, kv, kv].map(|shape| Operand::spread(main, &shape, 0.0, scale)));
    inputs.push(frequencies(part.unwrap_or(width)));
    inputs.extend([Operand::gain(other, width), Operand::gain(other, width)]);
    inputs.push(match place {
        After(past) => Operand::per_row(batch, past),
        Ids(dtype, limit) => {
            Operand::integers(dtype, &[batch, tokens], move |_, rng| rng.i64(0..limit))
        }
    });
    if is_paged {
        inputs[0].slope = Slope::Kinked;
        inputs.push(super::cache::slots([batch, tokens], batch * capacity));
        inputs.push(Operand::integers(DType::I32, &[batch, 1], |_, _| 0));
    }
    let formula = formula!(|nn, x, state| {
        let [q, k, v, frequencies, q_gain, k_gain, places, paging @ ..] = x else { unreachable!() };
        let (q, k) = match norms {
            true => (nn::rms_norm(q, q_gain, 1e-6)?, nn::rms_norm(k, k_gain, 1e-2)?),
            false => (q.clone(), k.clone()),
        };
        let positions = match place {
            After(_) => nn::Positions::After(places),
            Ids(..) => nn::Positions::Ids(places),
        };
        let (q, k) = match part {
            Some(_) => nn::partial_rope(&q, &k, frequencies, positions, layout)?,
            None => nn::rope(&q, &k, frequencies, positions, layout)?,
        };
        let start = if cache_shift == 0 { places.clone() } else { places.add(cache_shift)? };
        for (cache, rows) in state.iter_mut().zip([&k, v]) {
            match paging.first() {
                Some(slots) => nn::write_paged_cache(cache, rows, slots)?,
                None => nn::write_cache(cache, rows, &start)?,
            }
        }
        if attends {
            let mut options = nn::AttentionOptions::new(0.15);
            (options.past, options.window, options.soft_cap) =
                (Some(places), window, window.map(|_| 1.5));
            options.block_table = paging.get(1);
            vec![nn::attention_with(&q, &state[0], &state[1], options)?, q]
        } else if caches > 0 {
            vec![q]
        } else {
            vec![q, k]
        }
    });
    let cache = |_| Operand::random(main, &[batch, capacity, kv_heads, width]);
    Problem::new(inputs, formula).with_state(Vec::from_iter((0..caches).map(cache)), 1)
}
