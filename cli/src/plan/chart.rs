//! Draws a plan, with a bar for each heap.

use std::io::{self, Write};

use heapwise::{Bytes, Heap, Residency};
use heapwise_models::{MemoryPlan, MemoryTarget};

const BAR_CELLS: u64 = 32;
/// The marks of weights, cache, working memory and free memory.
const MARKS: [char; 4] = ['█', '▓', '▒', '·'];

/// The bytes of weights, cache and working memory.
type Parts = [u64; 3];

pub fn print(
    out: &mut impl Write,
    plan: &MemoryPlan,
    targets: &[MemoryTarget<'_>],
) -> io::Result<()> {
    for (index, (target, part)) in targets.iter().zip(&plan.devices).enumerate() {
        let [resident, host] =
            [Residency::Device, Residency::Host].map(|of| plan.weight_bytes(index, of));
        let own = [resident + part.expert_cache, part.cache, part.working];
        writeln!(out, "{}: {} layers", target.name, part.layers.len())?;
        let heaps = &target.device.heaps;
        for (number, (heap, parts)) in heaps.iter().zip(fill(target, own, host)).enumerate() {
            writeln!(out, "  heap {number}  {:<8}{}", label(heap), bar(parts, Some(heap.bytes)))?;
        }
        if heaps.is_empty() {
            writeln!(out, "  device  {}", bar(own, part.device_room))?;
        }
        let [weights, cache, working, _] = MARKS;
        let overflow =
            if host > 0 { format!(" and {} on the host", Bytes(host)) } else { String::new() };
        writeln!(
            out,
            "  {weights} weights {}{overflow}   {cache} cache {}   {working} working {}",
            Bytes(own[0]),
            Bytes(part.cache),
            Bytes(part.working)
        )?;
        let cached =
            plan.weights.iter().filter(|own| own.device == index && own.cached_experts > 0);
        let mut layers = Vec::from_iter(cached.map(|own| (own.layer, own.cached_experts)));
        layers.dedup();
        if let Some((_, slots)) = layers.first() {
            let (bytes, layers) = (Bytes(part.expert_cache), layers.len());
            writeln!(
                out,
                "  {bytes} of those weights cache {slots} experts in each of {layers} layers"
            )?;
        }
    }
    if plan.check().is_ok() {
        let overflows = plan.weights.iter().any(|weight| weight.residency == Residency::Host);
        let how = if overflows { "with some weights in host memory" } else { "in device memory" };
        writeln!(out, "It fits, {how}.")?;
    }
    Ok(())
}

/// What each heap holds. A device's heaps fill in turn, and the last takes any excess.
fn fill(target: &MemoryTarget<'_>, own: Parts, host: u64) -> Vec<Parts> {
    let mut filled = vec![[0u64; 3]; target.device.heaps.len()];
    for (residency, mut left) in [(Residency::Device, own), (Residency::Host, [host, 0, 0])] {
        let heaps = target.device.heaps_for(residency);
        for &heap in &heaps {
            let is_last = Some(&heap) == heaps.last();
            let mut room = if is_last { u64::MAX } else { target.device.heaps[heap].bytes };
            for (left, there) in left.iter_mut().zip(&mut filled[heap]) {
                let taken = room.min(*left);
                (*left, room, *there) = (*left - taken, room - taken, there.saturating_add(taken));
            }
        }
    }
    filled
}

fn label(heap: &Heap) -> &'static str {
    match (heap.device_local, heap.host_visible) {
        (true, true) => "shared",
        (true, false) => "device",
        (false, _) => "host",
    }
}

fn bar(parts: Parts, capacity: Option<u64>) -> String {
    let used = parts.into_iter().fold(0, u64::saturating_add);
    let scale = u128::from(capacity.unwrap_or(0).max(used).max(1));
    let (mut cells, mut so_far) = (Vec::new(), 0);
    for (part, mark) in parts.into_iter().zip(MARKS) {
        so_far += u128::from(part);
        cells.resize((so_far * u128::from(BAR_CELLS)).div_ceil(scale) as usize, mark);
    }
    cells.resize(BAR_CELLS as usize, MARKS[3]);
    let of = capacity.map(|all| format!(" of {}", Bytes(all))).unwrap_or_default();
    format!("{}  {}{of}", String::from_iter(cells), Bytes(used))
}
