//! Chooses a queue for kernels, and one for copies that run beside them.

use ash::vk::{self, QueueFlags as Flags};

/// One of a device's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueId {
    pub family: u32,
    pub index: u32,
}

/// The queues to open. On a device that has only one, they are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queues {
    pub main: QueueId,
    pub copies: QueueId,
}

impl Queues {
    /// `None` if the device cannot compute.
    pub fn choose(families: &[vk::QueueFamilyProperties]) -> Option<Self> {
        let with = |flag| (0..).zip(families).filter(move |(_, f)| f.queue_flags.contains(flag));
        // A queue without graphics does not hold up the desktop.
        let (family, properties) =
            with(Flags::COMPUTE).min_by_key(|(_, f)| f.queue_flags.contains(Flags::GRAPHICS))?;
        // The family that can do nothing else is the copy engine.
        let engine = with(Flags::TRANSFER).find(|(_, f)| {
            (Flags::TRANSFER | Flags::SPARSE_BINDING | Flags::PROTECTED).contains(f.queue_flags)
        });
        let copies = match engine {
            Some((family, _)) => QueueId { family, index: 0 },
            None => QueueId { family, index: u32::from(properties.queue_count > 1) },
        };
        Some(Self { main: QueueId { family, index: 0 }, copies })
    }

    /// Each family once.
    pub fn families(&self) -> Vec<u32> {
        let mut families = vec![self.main.family, self.copies.family];
        families.dedup();
        families
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(families: &[(Flags, u32)]) -> Option<[(u32, u32); 2]> {
        let describe = |&(queue_flags, queue_count)| vk::QueueFamilyProperties {
            queue_flags,
            queue_count,
            ..Default::default()
        };
        let queues = Queues::choose(&families.iter().map(describe).collect::<Vec<_>>())?;
        Some([queues.main, queues.copies].map(|queue| (queue.family, queue.index)))
    }

    #[test]
    fn copies_take_the_copy_engine_or_else_a_second_queue_or_else_the_only_one() {
        let compute = Flags::COMPUTE | Flags::TRANSFER;
        let (all, video) = (compute | Flags::GRAPHICS, Flags::TRANSFER | Flags::VIDEO_DECODE_KHR);
        let engine = Flags::TRANSFER | Flags::SPARSE_BINDING;
        let discrete = [(all, 16), (video, 1), (engine, 2), (compute, 8)];
        assert_eq!(choice(&discrete), Some([(3, 0), (2, 0)]));
        assert_eq!(choice(&[(all, 1), (compute, 4)]), Some([(1, 0), (1, 1)]));
        assert_eq!(choice(&[(all, 1)]), Some([(0, 0), (0, 0)]));
        assert_eq!(choice(&[(engine, 1)]), None);
    }
}
