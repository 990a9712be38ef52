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
        if self.device_bytes(device) - lookup > room {
            self.make_room_to_stream(device);
        }
        let mut left =
            room.saturating_sub(self.devices[device].cache + self.devices[device].working);
        // A step reads every weight once, so evicting would only throw out what is needed next, and
        // the choice is made once. Reversed bits spread it evenly over the layers, which lets
        // copies run beside the resident layers' kernels.
        let mut own =
            Vec::from_iter(self.weights.iter_mut().filter(|weight| weight.device == device));
        own.sort_by_key(|weight| (weight.role, weight.layer.map(usize::reverse_bits)));
        for weight in own {
            if weight.bytes <= left || weight.role == Role::Vector {
                left = left.saturating_sub(weight.bytes);
            } else {
                weight.residency = Residency::Host;
            }
        }
    }

    /// Adds to a device's working memory what streaming a layer's weights takes, once.
    pub(crate) fn make_room_to_stream(&mut self, device: usize) {
        let device = &mut self.devices[device];
        if !device.layers.is_empty() && device.can_overflow() {
            device.working += std::mem::take(&mut device.streaming);
        }
    }
}
