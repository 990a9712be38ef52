//! Convolutions, and the channels-last layout that a GPU runs them in.
//!
//! Images are `[batch, channels, ..]` whatever their layout. A convolution on a GPU gives its result with
//! the channels last, and the ops after it keep that layout, so a model is transposed only at its ends.

use std::cmp::Reverse;

use heapwise_backend::{Convolution, DType, Dims, Layout, Map, Step, View, Windows};

use super::{Steps, maps};

const VECTOR: usize = Windows::CHANNEL_VECTOR;
/// Padding a channel or two to a vector costs more than im2col does, if there are more taps than this.
const MAX_PADDED_TAPS: usize = 64;

impl Steps {
    /// A new slot for images, with the channels last.
    pub fn channels_last(&mut self, dtype: DType, shape: &[usize]) -> View {
        self.has_channels_last = true;
        let last = shape.len() - 1;
        let pixels = self.temporary(dtype, &Layout::dense(shape).move_axis(1, last).shape);
        pixels.with_layout(pixels.move_axis(last, 1))
    }

    /// Has ops keep the channels last if this argument has them so, as a convolution of an earlier plan does.
    pub fn follow_layout(&mut self, argument: &View) {
        self.has_channels_last |= self.is_gpu && argument.rank() >= 4 && lies_by_pixel(argument);
    }

    /// Whether a view has a layout that ops should keep, which is never so before a convolution.
    pub fn is_channels_last(&self, view: &View) -> bool {
        self.has_channels_last && lies_by_pixel(view)
    }

    /// A new slot, which has the channels last if one of `operands` has.
    pub fn temporary_like(&mut self, operands: &[View], dtype: DType, shape: &[usize]) -> View {
        let leads = |view: &View| view.rank() == shape.len() && self.is_channels_last(view);
        match operands.iter().any(leads) && !shape.contains(&0) {
            true => self.channels_last(dtype, shape),
            false => self.temporary(dtype, shape),
        }
    }

    /// Whether a convolution of so many channels and outputs will have the channels last.
    pub fn convolves_channels_last(&self, [channels, outputs, groups, taps]: [usize; 4]) -> bool {
        let is_whole = |count: usize| count.is_multiple_of(groups * VECTOR);
        self.is_gpu
            && match groups {
                1 => channels >= 3 || taps <= MAX_PADDED_TAPS,
                _ if channels == groups => outputs == groups && groups.is_multiple_of(VECTOR),
                _ => is_whole(channels) && is_whole(outputs),
            }
    }

    /// The sums of filters, which are the rows of `weight`, at each place of a window.
    pub fn convolve(
        &mut self,
        mut windows: Windows,
        weight: &View,
        groups: usize,
        dtype: DType,
    ) -> View {
        let (channels, outputs, mut weight) = (windows.x.shape[1], weight.shape[0], weight.clone());
        let shape = windows.result_shape(outputs);
        let channels_last = windows.is_countable()
            && self.convolves_channels_last([channels, outputs, groups, windows.taps()]);
        let out = if channels_last {
            let (padded, dtype_of_x) = (channels.next_multiple_of(VECTOR), windows.x.dtype);
            windows.x = self.with_channel_vectors(&windows.x, padded, dtype_of_x);
            weight = self.filters_by_tap(&weight, channels / groups, padded / groups, dtype_of_x);
            self.channels_last(dtype, &shape)
        } else {
            self.temporary(dtype, &shape)
        };
        let (epilogue, sums) = (None, out.clone());
        let step = Convolution { windows, weight, channels_last, groups, epilogue, out };
        self.push(Step::Convolution(step));
        sums
    }

    /// The view in a dtype, with the channels last and with zeros up to so many of them.
    fn with_channel_vectors(&mut self, x: &View, channels: usize, dtype: DType) -> View {
        if x.dtype == dtype && Windows::has_channel_vectors(x) {
            return x.clone();
        }
        let mut shape = x.shape.clone();
        shape[1] = channels;
        let out = self.channels_last(dtype, &shape);
        if channels > x.shape[1] {
            self.push(maps::zero(&out));
        }
        self.push(maps::convert(x, &out.part(1, 0, x.shape[1])));
        out
    }

    /// Filters of so many channels, as [`Convolution::channels_last`] asks for them.
    fn filters_by_tap(&mut self, weight: &View, own: usize, padded: usize, dtype: DType) -> View {
        if padded == 1 {
            let columns = weight.transposed(0, 1);
            return self.compute(dtype, &columns.shape, |f| f.load(&columns)).transposed(0, 1);
        }
        let filters = weight.with_layout(weight.split_axis(1, own));
        let filters = Windows::by_pixel(&self.with_channel_vectors(&filters, padded, dtype));
        self.reshape(&filters, &[weight.shape[0], filters.len() / weight.shape[0]])
    }
}

fn lies_by_pixel(view: &View) -> bool {
    view.rank() >= 3
        && view.shape[1] > 1
        && view.strides[1] == 1
        && view.axes().skip(2).any(|(length, stride)| length > 1 && stride > 1)
}

/// The same map with its axes in the order of its output, which lets it fuse as a dense one does.
pub(super) fn in_memory_order(map: &Map) -> Map {
    let mut order = Dims::from_iter(0..map.out.rank());
    order.sort_by_key(|&axis| Reverse(map.out.strides[axis]));
    map.with_layouts(|layout| layout.permute(&order))
}
