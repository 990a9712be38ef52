//! Chooses the weights that go to host memory.

use heapwise::Residency;

use super::{MemoryPlan, Role};

impl MemoryPlan {
    /// Moves to host memory what a device has no room for.
    pub(super) fn overflow(&mut self, device: usize) {
        let Some(room) = self.devices[device].device_room else { return };
        let lookup =
            self.bytes_where(|weight| weight.device == device && weight.role == Role::Lookup);
        if !self.devices[device].can_overflow() || self.device_bytes(device) <= room {
            return;
        }
        // Kernels that can read host memory need no staging buffers for the embedding and output.
        let streams_layers =
            !self.devices[device].layers.is_empty() && self.device_bytes(device) - lookup > room;
        if streams_layers || !self.devices[device].reads_host_memory {
            self.devices[device].working += self.devices[device].streaming;
        }
        let mut left =
            room.saturating_sub(self.devices[device].cache + self.devices[device].working);
        // Reversed bits spread the host weights evenly over the layers, which lets copies run beside
        // the resident layers' kernels.
        let mut own =
            Vec::from_iter(self.weights.iter_mut().filter(|weight| weight.device == device));
        own.sort_by_key(|weight| (weight.role, weight.layer.map(usize::reverse_bits)));
        for weight in own {
            if weight.bytes <= left || weight.role == Role::Small {
                left = left.saturating_sub(weight.bytes);
            } else {
                weight.residency = Residency::Host;
            }
        }
    }
}
