//! Turns the room of some layers' experts into a cache for more layers.

use heapwise::Residency::{Device, Host};

use super::MemoryPlan;
use crate::architecture::{Blueprint, MATRICES};

/// Host memory takes so many times the bytes of experts that the device lacks. The cache then holds
/// half of those layers' experts, if there are layers enough, and the other layers pay nothing for it.
const HOST_MULTIPLE: u64 = 2;

impl MemoryPlan {
    /// Revises a device's plan if experts have overflowed. It stands if the host has no room for their
    /// copies, or the device none for a slot in each layer.
    pub(super) fn cache_experts(&mut self, device: usize, blueprint: &Blueprint) {
        let own = &self.devices[device];
        let Some(room) = own.device_room.filter(|_| own.reads_host_memory) else { return };
        let mut mixtures =
            Vec::from_iter(blueprint.mixtures.iter().map(|own| own.0..own.0 + MATRICES));
        mixtures.retain(|own| self.weights[own.start].device == device);
        mixtures.sort_by_key(|own| self.weights[own.start].layer.map(usize::reverse_bits));
        let matrices = mixtures.iter().flat_map(|own| &self.weights[own.clone()]);
        let overflowed: u64 =
            matrices.filter(|own| own.residency == Host).map(|own| own.bytes).sum();
        if overflowed == 0 {
            return;
        }

        let spare = room.saturating_sub(self.device_bytes(device));
        let lacking = (overflowed + own.staging).saturating_sub(spare).max(1);
        let others = self.weight_bytes(device, Host) - overflowed;
        let host_room = own.host_room.map_or(u64::MAX, |all| all.saturating_sub(others));
        let (mut moved, mut resident) = (0, mixtures.len());
        for mixture in mixtures.iter().rev() {
            let bytes: u64 = self.weights[mixture.clone()].iter().map(|own| own.bytes).sum();
            if moved >= HOST_MULTIPLE * lacking || moved + bytes > host_room {
                break;
            }
            (moved, resident) = (moved + bytes, resident - 1);
        }
        let slots = |first: usize| {
            let experts = blueprint.weights[first].shape[0] as u128;
            (experts * u128::from(moved.saturating_sub(lacking)) / u128::from(moved)) as usize
        };
        if moved == 0 || mixtures[resident..].iter().any(|own| slots(own.start) == 0) {
            return;
        }

        let own = &mut self.devices[device];
        own.working += own.staging;
        for (rank, mixture) in mixtures.into_iter().enumerate() {
            let (residency, slots) =
                if rank < resident { (Device, 0) } else { (Host, slots(mixture.start)) };
            let experts = blueprint.weights[mixture.start].shape[0].max(1) as u64;
            for weight in &mut self.weights[mixture] {
                (weight.residency, weight.cached_experts) = (residency, slots);
                own.expert_cache += weight.bytes / experts * slots as u64;
            }
        }
    }
}
