//! Fuses the norms before a rotary embedding, and the KV cache writes after it.

use heapwise_backend::{Positions, Rope, RopePart, Step, WriteRows};

use super::Merger;
use super::merge::REACH;

const MAX_PARTS: usize = 3;

/// The norms of the heads: of every part at once if the device takes that, else of one.
pub(super) fn norms(merger: &mut Merger<'_>, at: usize) -> Option<()> {
    [&[0, 1][..], &[0], &[1]].into_iter().find_map(|parts| {
        let Step::Rope(rope) = merger.step(at)? else { return None };
        let (mut merged, mut members) = (rope.clone(), vec![at]);
        for &index in parts {
            let part = merged.parts.get_mut(index).filter(|part| part.norm.is_none())?;
            let (norm_at, Step::RmsNorm(norm)) = merger.maker(&part.x)? else { return None };
            if norm.x.shape[1] != part.x.shape[3] {
                return None;
            }
            part.x = norm.x.with_layout(norm.x.reshape(&part.x.shape)?);
            part.norm = Some(norm.norm.clone());
            members.push(norm_at);
        }
        merger.offer(&members, Step::Rope(merged))
    })
}

/// The step at `at`, if it writes a cache at the positions that `rope` rotates by.
fn cache_write<'a>(merger: &'a Merger<'_>, rope: &Rope, at: usize) -> Option<&'a WriteRows> {
    let Step::WriteRows(write) = merger.step(at)? else { return None };
    let Positions::After { past, offset } = &rope.positions else { return None };
    (write.start == *past && write.offset == *offset).then_some(write)
}

/// The write of a rotated part, usually K, to its cache.
pub(super) fn cached_part(merger: &mut Merger<'_>, at: usize) -> Option<()> {
    let Step::WriteRows(write) = merger.step(at)? else { return None };
    let (rope_at, Step::Rope(rope)) = merger.maker(&write.rows)? else { return None };
    cache_write(merger, rope, at)?;
    let mut merged = rope.clone();
    let part = merged.parts.iter_mut().find(|part| !part.cached && part.out == write.rows)?;
    (part.cached, part.out) = (true, write.out.clone());
    merger.offer(&[rope_at, at], Step::Rope(merged))
}

/// The nearest write to another cache, usually of V, beside a part that is cached.
pub(super) fn copied_part(merger: &mut Merger<'_>, at: usize) -> Option<()> {
    [true, false].into_iter().find_map(|later| {
        let Step::Rope(rope) = merger.step(at)? else { return None };
        let Positions::After { past, .. } = &rope.positions else { return None };
        let model = &rope.parts.iter().find(|part| part.cached)?.x;
        let write_at = |&at: &usize| Some((at, cache_write(merger, rope, at)?));
        let (write_at, write) = match later {
            true => merger.users(past).range(at..).take(REACH).find_map(write_at)?,
            false => merger.users(past).range(..at).rev().take(REACH).find_map(write_at)?,
        };
        let alike = [0, 1, 3].iter().all(|&axis| write.rows.shape[axis] == model.shape[axis]);
        if !alike || write.rows.dtype != model.dtype || rope.parts.len() == MAX_PARTS {
            return None;
        }
        let mut merged = rope.clone();
        let (x, out) = (write.rows.clone(), write.out.clone());
        merged.parts.push(RopePart { x, norm: None, rotate: false, cached: true, out });
        merger.offer(&[at, write_at], Step::Rope(merged))
    })
}
