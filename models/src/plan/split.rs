//! Deals the layers out among the devices.

use super::{Blueprint, MemoryPlan, Role};

impl MemoryPlan {
    /// Gives each device a run of layers. The first GPU also gets both ends of the model.
    ///
    /// GPUs share in proportion to their room. A CPU among them is far slower, so it takes only the
    /// layers that they cannot hold.
    pub(super) fn split(&mut self, layers: usize, blueprint: &Blueprint) {
        let (cpus, mut sharers): (Vec<usize>, Vec<usize>) =
            (0..self.devices.len()).partition(|&device| self.devices[device].is_cpu);
        let helper = cpus.first().copied().filter(|_| !sharers.is_empty());
        if sharers.is_empty() {
            sharers = cpus;
        }
        let lead = sharers[0];

        let mut layer_bytes = vec![0u64; layers];
        for weight in &self.weights {
            if let Some(layer) = weight.layer {
                layer_bytes[layer] = layer_bytes[layer].saturating_add(weight.bytes);
            }
        }
        // A table that is only looked up would leave the device before any layer does.
        let stays = |role| role != Role::Lookup || !self.devices[lead].can_overflow();
        let ends = self.bytes_where(|weight| weight.layer.is_none() && stays(weight.role));
        let capacities = Vec::from_iter(sharers.iter().map(|&index| {
            let device = &self.devices[index];
            let taken = device.working.saturating_add(if index == lead { ends } else { 0 });
            let sizes = layer_bytes.iter().zip(&device.layer_caches);
            let each =
                sizes.fold(1, |most, (weights, &cache)| weights.saturating_add(cache).max(most));
            device.device_room.map_or(layers as u64, |room| room.saturating_sub(taken) / each)
        }));

        let held = capacities.iter().fold(0u64, |sum, &count| sum.saturating_add(count));
        let shared = if helper.is_some() { held.min(layers as u64) as usize } else { layers };
        let counts = apportion(shared, &capacities);
        let (mut owners, mut wanted_end) = (Vec::new(), 0);
        for (index, count) in
            sharers.into_iter().zip(counts).chain(helper.zip(Some(layers - shared)))
        {
            let device = &mut self.devices[index];
            wanted_end += count;
            device.layers = owners.len()..allowed_cut(blueprint, wanted_end);
            let caches = device.layer_caches[device.layers.clone()].iter();
            device.cache = caches.fold(0, |sum, &bytes| bytes.saturating_add(sum)).min(1 << 60);
            owners.resize(device.layers.end, index);
        }
        for (index, device) in self.devices.iter_mut().enumerate() {
            if index != lead && device.layers.is_empty() {
                device.working = 0;
            }
        }
        for weight in &mut self.weights {
            weight.device = weight.layer.map_or(lead, |layer| owners[layer]);
        }
    }
}

/// The last layer up to `wanted` that a device can start at: none from it on reads an earlier one's cache.
fn allowed_cut(blueprint: &Blueprint, wanted: usize) -> usize {
    let owner = |&cache: &usize| blueprint.blocks[blueprint.caches[cache].block].layer;
    blueprint.blocks.iter().rev().fold(wanted, |cut, block| match block.layer {
        Some(layer) if layer >= cut => block.shared.iter().filter_map(owner).fold(cut, usize::min),
        _ => cut,
    })
}

/// Divides `total` in proportion to `shares`. None gets more than its share while another has less.
fn apportion(total: usize, shares: &[u64]) -> Vec<usize> {
    let mut counts = vec![0; shares.len()];
    for _ in 0..total {
        let load = |at: &usize| (counts[*at] + 1) as f64 / (shares[*at] as f64).max(0.5);
        let next = (0..shares.len()).min_by(|first, second| load(first).total_cmp(&load(second)));
        counts[next.unwrap_or(0)] += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layers_follow_the_room_and_fill_it_before_they_pass_it() {
        assert_eq!(apportion(36, &[100, 50]), [24, 12]);
        assert_eq!(apportion(36, &[30, 6, 0]), [30, 6, 0]);
        assert_eq!(apportion(5, &[0, 0]), [3, 2]);
    }
}
