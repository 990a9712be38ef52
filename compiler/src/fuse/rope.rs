//! Fuses the norms before a rotary embedding, and the KV cache writes after it.

use heapwise_backend::{Angles, Positions, Rope, RopePart, Scatter, Step, View, WriteRows};

use super::merge::REACH;
use super::{Fusion, Merger};

const MAX_PARTS: usize = 3;

/// Whether a tensor could be one more part.
fn can_join(rope: &Rope, x: &View) -> bool {
    let model = &rope.parts[0].x;
    let is_alike = [0, 1, 3].iter().all(|&axis| x.shape[axis] == model.shape[axis]);
    is_alike && x.dtype == model.dtype && rope.parts.len() < MAX_PARTS
}

/// Two tensors that one table rotates, such as Q and K.
pub(super) fn siblings(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let lone = |at: usize| match merger.step(at)? {
        Step::Rope(rope) if rope.parts.len() == 1 => Some(rope),
        _ => None,
    };
    let rope @ Rope { angles: Angles::Table { cos, .. }, .. } = lone(at)? else { return None };
    let sibling_at = *merger.users(cos.slot).range(..at).next_back()?;
    let sibling = lone(sibling_at)?;
    let turns_alike = sibling.angles == rope.angles && sibling.layout == rope.layout;
    if !turns_alike || !can_join(sibling, &rope.parts[0].x) {
        return None;
    }
    let merged = Rope { parts: [&sibling.parts[..], &rope.parts[..]].concat(), ..rope.clone() };
    merger.offer(&[at, sibling_at], Step::Rope(merged))
}

/// The norms of the heads: of every part at once if the device takes that, else of one.
pub(super) fn norms(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::Rope(rope) = merger.step(at)? else { return None };
    [&[0, 1][..], &[0], &[1]].into_iter().find_map(|parts| {
        if !parts.iter().all(|&index| rope.parts.get(index).is_some_and(|part| part.norm.is_none()))
        {
            return None;
        }
        let (mut merged, mut members) = (rope.clone(), vec![at]);
        for &index in parts {
            let part = &mut merged.parts[index];
            let (norm_at, Step::RmsNorm(norm)) = merger.sole_writer(part.x.slot)? else {
                return None;
            };
            let width = part.x.shape[3];
            if norm.x.shape[1] != width
                || !merger.is_whole(&norm.out)
                || !part.x.has_aligned_rows(width)
            {
                return None;
            }
            part.x = norm.x.with_layout(norm.x.compose(&part.x)?);
            part.norm = Some(norm.norm.clone());
            members.push(norm_at);
        }
        merger.offer(&members, Step::Rope(merged))
    })
}

/// A step that writes tokens to a KV cache, as a rope could.
struct Write {
    /// `[batch, tokens, heads, width]`.
    rows: View,
    out: View,
    place: Place,
}

enum Place {
    After(Positions),
    Slots(View),
}

impl Write {
    /// `None` unless the step's tokens are the rope's, at its slots or else at its positions.
    fn of(step: &Step, rope: &Rope) -> Option<Self> {
        let is_bound = rope.parts.iter().any(|part| part.cached);
        match step {
            Step::WriteRows(WriteRows { rows, start, offset, out }) if rope.slots.is_none() => {
                let positions = Positions::After { past: start.clone(), offset: *offset };
                let fits = [&positions, &Positions::Tokens].contains(&&rope.positions);
                let (rows, out) = (rows.clone(), out.clone());
                fits.then_some(Self { rows, out, place: Place::After(positions) })
            }
            Step::Scatter(Scatter { rows, ids, base: 0, out }) => {
                let [batch, tokens, width] = [0, 1, 3].map(|axis| rope.parts[0].x.shape[axis]);
                let (count, columns) = (rows.shape[0], rows.shape[1]);
                if count != batch * tokens || !columns.is_multiple_of(width) {
                    return None;
                }
                let heads = columns / width;
                let slots = ids.with_layout(ids.reshape(&[batch, tokens])?);
                let rows = rows.with_layout(rows.reshape(&[batch, tokens, heads, width])?);
                let out = out.with_layout(out.split_axis(1, heads).insert_axis(0, batch));
                let fits = !is_bound || rope.slots.as_ref() == Some(&slots);
                fits.then_some(Self { rows, out, place: Place::Slots(slots) })
            }
            _ => None,
        }
    }
}

/// The write of a rotated part, usually K, to its cache.
pub(super) fn cached_part(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let step @ (Step::WriteRows(WriteRows { rows, .. }) | Step::Scatter(Scatter { rows, .. })) =
        merger.step(at)?
    else {
        return None;
    };
    let (rope_at, Step::Rope(rope)) = merger.maker(rows)? else { return None };
    let (Write { rows, out, place }, mut merged) = (Write::of(step, rope)?, rope.clone());
    let is_written = |out: &View| out.slot == rows.slot && out.shape == rows.shape;
    let part = merged.parts.iter_mut().find(|part| !part.cached && is_written(&part.out))?;
    (part.cached, part.out) = (true, out);
    merged.parts.sort_by_key(|part| part.cached);
    match place {
        Place::After(positions) => merged.positions = positions,
        Place::Slots(slots) => merged.slots = Some(slots),
    }
    merger.offer(&[rope_at, at], Step::Rope(merged))
}

/// The nearest write to another cache, usually of V, beside a part that is cached.
pub(super) fn copied_part(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::Rope(rope) = merger.step(at)? else { return None };
    let ((Some(places), _) | (None, Positions::After { past: places, .. })) =
        (&rope.slots, &rope.positions)
    else {
        return None;
    };
    if rope.parts.len() == MAX_PARTS || !rope.parts.iter().any(|part| part.cached) {
        return None;
    }
    let write_at = |&at: &usize| Some((at, Write::of(merger.step(at)?, rope)?));
    let later = merger.users(places.slot).range(at..).take(REACH).find_map(write_at);
    let earlier = merger.users(places.slot).range(..at).rev().take(REACH).find_map(write_at);
    let mut writes = [later, earlier];
    writes.sort_by_key(|write| write.as_ref().map(|(write_at, _)| write_at.abs_diff(at)));
    writes.into_iter().flatten().find_map(|(write_at, Write { rows: x, out, .. })| {
        let mut merged = can_join(rope, &x).then(|| rope.clone())?;
        merged.parts.push(RopePart { x, norm: None, rotate: false, cached: true, out });
        merger.offer(&[at, write_at], Step::Rope(merged))
    })
}
