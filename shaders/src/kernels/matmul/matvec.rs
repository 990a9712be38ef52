//! Products with few rows.

use heapwise_backend::{DType, Linear};

use super::{Tiling, Transposed, start, weights};
use crate::kernels::{Launcher, shape};
use crate::launch::Launch;

/// How a workgroup of `threads` shares its work: each `reduction_group` takes `out_lanes` columns, and each of
/// its threads starts `unroll` loads of a column at once.
struct Sharing {
    threads: usize,
    reduction_group: usize,
    out_lanes: usize,
    unroll: usize,
}

impl Launcher<'_> {
    pub(super) fn matvec(&self, linear: &Linear) -> Launch {
        let [_, m, k] = shape(&linear.x);
        let (rows, octets) = (m.next_power_of_two().min(4), k.div_ceil(8));
        let unrolls = !self.capabilities.software
            && weights(linear).chain([&linear.x]).all(|view| view.has_aligned_rows(8));
        let special = (unrolls && rows == 1).then(|| sharing_of_bytes(linear, octets)).flatten();
        let Sharing { threads, reduction_group, out_lanes, unroll } =
            special.unwrap_or_else(|| self.sharing(linear, rows, octets, unrolls));
        let columns = threads / reduction_group * out_lanes;
        let tiling = Tiling { threads, rows, columns, in_lanes: 8, out_lanes };
        let mut launch = start("matmul/matvec", linear, None, &tiling, Transposed::default());
        launch.reduction_group(self.capabilities, reduction_group).set("unroll", unroll);
        launch.set("ragged", !octets.is_multiple_of(reduction_group * unroll));
        launch
    }

    fn sharing(&self, linear: &Linear, rows: usize, octets: usize, unrolls: bool) -> Sharing {
        let gates = usize::from(linear.gate.is_some());
        let out_lanes = if gates == 1 || rows == 1 { 2 } else { 4 };
        // A driver may leave a thread's loads in sequence, so many threads beat many loads each,
        // until it takes longer to combine their sums: sooner where there are more rows.
        let weight = &linear.parts[0].weight;
        let (per_thread, largest) = match rows {
            1 if !weight.dtype.is_quantized() => (2, 256),
            1 | 2 => (2, 128),
            _ => (4, 64),
        };
        let reduction_group = match weight.has_contiguous_rows() {
            true => {
                self.reduction_group_size(1 << octets.div_ceil(per_thread).ilog2()).min(largest)
            }
            // Neighbouring reduction groups read neighbouring memory, so small reduction groups waste less of it.
            false => self.reduction_group_size(octets).min(16),
        };
        let steps = octets.div_ceil(reduction_group);
        let most = if unrolls { 16 / (out_lanes << gates) } else { 1 };
        let unroll = steps.div_ceil(steps.div_ceil(most.min(8 / rows)));
        Sharing { threads: reduction_group.max(128), reduction_group, out_lanes, unroll }
    }
}

/// For one row and large 8-bit weights. Their loads are half as wide as those of f16 and as cheap to
/// use, so it takes more of them in flight to fill the bus.
fn sharing_of_bytes(linear: &Linear, octets: usize) -> Option<Sharing> {
    let columns: usize = weights(linear).map(|weight| weight.shape[1]).sum();
    if weights(linear).any(|weight| weight.dtype != DType::Q8_0) || columns < 4096 || octets <= 256
    {
        return None;
    }
    // Neither pays if a pass leaves loads over.
    if linear.gate.is_none() {
        let sharing = Sharing { threads: 256, reduction_group: 128, out_lanes: 4, unroll: 2 };
        return octets.is_multiple_of(sharing.reduction_group * sharing.unroll).then_some(sharing);
    }
    let in_one_pass = |reduction_group: &usize| {
        octets.is_multiple_of(*reduction_group) && (8..=10).contains(&(octets / reduction_group))
    };
    let reduction_group = [32, 64, 128].into_iter().find(in_one_pass)?;
    Some(Sharing { threads: 128, reduction_group, out_lanes: 2, unroll: octets / reduction_group })
}
