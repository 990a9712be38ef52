//! Fuses the norms before a rotary embedding, and the KV cache writes after it.

use heapwise_backend::{Angles, Positions, Rope, RopePart, Step, View, WriteRows};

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

/// Whether a write is at the positions that `rope` rotates by, or it has none of its own.
fn writes_in_step(rope: &Rope, write: &WriteRows) -> bool {
    match &rope.positions {
        Positions::After { past, offset } => write.start == *past && write.offset == *offset,
        Positions::Tokens => true,
        Positions::Ids(_) => false,
    }
}

/// The write of a rotated part, usually K, to its cache.
pub(super) fn cached_part(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::WriteRows(write) = merger.step(at)? else { return None };
    let (rope_at, Step::Rope(rope)) = merger.maker(&write.rows)? else { return None };
    let mut merged = writes_in_step(rope, write).then(|| rope.clone())?;
    let is_written = |out: &View| out.slot == write.rows.slot && out.shape == write.rows.shape;
    let part = merged.parts.iter_mut().find(|part| !part.cached && is_written(&part.out))?;
    (part.cached, part.out) = (true, write.out.clone());
    merged.parts.sort_by_key(|part| part.cached);
    merged.positions = Positions::After { past: write.start.clone(), offset: write.offset };
    merger.offer(&[rope_at, at], Step::Rope(merged))
}

/// The nearest write to another cache, usually of V, beside a part that is cached.
pub(super) fn copied_part(merger: &Merger<'_>, at: usize) -> Option<Fusion> {
    let Step::Rope(rope) = merger.step(at)? else { return None };
    let Positions::After { past, .. } = &rope.positions else { return None };
    if rope.parts.len() == MAX_PARTS || !rope.parts.iter().any(|part| part.cached) {
        return None;
    }
    let write_at = |&at: &usize| match merger.step(at)? {
        Step::WriteRows(write) if writes_in_step(rope, write) => Some((at, write)),
        _ => None,
    };
    let later = merger.users(past.slot).range(at..).take(REACH).find_map(write_at);
    let earlier = merger.users(past.slot).range(..at).rev().take(REACH).find_map(write_at);
    let mut writes = [later, earlier];
    writes.sort_by_key(|write| write.map(|(write_at, _)| write_at.abs_diff(at)));
    writes.into_iter().flatten().find_map(|(write_at, write)| {
        let mut merged = can_join(rope, &write.rows).then(|| rope.clone())?;
        let (x, out) = (write.rows.clone(), write.out.clone());
        merged.parts.push(RopePart { x, norm: None, rotate: false, cached: true, out });
        merger.offer(&[at, write_at], Step::Rope(merged))
    })
}
