//! The input under a tile of the output, in f32 and with its padding.
//!
//! A patch has a few planes for each channel. A plane holds the elements that one tap meets, with a
//! row for each row of the tile. Taps that are whole strides apart can share a plane, which then has
//! a halo of further rows or columns. With no sharing at all, it is im2col.

use std::ops::Range;

use heapwise_backend::{Slide, Windows};

use crate::kernels::expr::GRAIN;
use crate::operand::Bound;
use crate::simd::{Float, Isa, LINE, MAX_LANES, prefetch, with_float};

/// The longest stretch of the next channel, in bytes, that is asked for ahead of its use.
const PREFETCHED: usize = 4096;

/// The same windows with simpler settings, and as one long row where they move in that way.
pub fn simplified(windows: &Windows) -> Windows {
    let Windows { mut x, mut slides } = windows.clone();
    for (slide, &length) in slides.iter_mut().zip(&x.shape[2..]) {
        slide.dilation = if slide.size == 1 { 1 } else { slide.dilation };
        slide.stride = slide.stride.min(length + 2 * slide.padding);
    }
    let row = [x.shape[0], x.shape[1], 1, x.shape[2] * x.shape[3]];
    if let Some(layout) = x.reshape(&row).filter(|_| slides == [Slide::NONE; 2]) {
        x.layout = layout;
    }
    Windows { x, slides }
}

/// How the taps along one axis are shared among planes.
#[derive(Clone, Copy)]
struct Sharing {
    /// Tap `t` is in plane `t % planes`.
    planes: usize,
    /// The distance from one tap of a plane to the next.
    shift: usize,
    /// The length of a plane.
    length: usize,
}

impl Sharing {
    /// They share if it is allowed and saves copying, for a tile with so many places.
    fn new(slide: Slide, places: usize, is_allowed: bool) -> Self {
        let common = num_integer::gcd(slide.stride, slide.dilation);
        let (planes, shift) = (slide.stride / common, slide.dilation / common);
        let length = places + (slide.size - 1) / planes * shift;
        match is_allowed && planes.saturating_mul(length) < slide.size * places {
            true => Self { planes, shift, length },
            false => Self { planes: slide.size, shift: 0, length: places },
        }
    }
}

/// The layout of one channel, for tiles up to some size.
#[derive(Clone, Copy)]
pub struct Patch {
    slides: [Slide; 2],
    sharing: [Sharing; 2],
}

/// A rectangle of the image, and its place in a channel of the patch.
pub struct Piece {
    from: usize,
    to: usize,
    shape: [usize; 2],
}

impl Patch {
    /// Unless it may have `gaps`, the rows of a tile follow one another with no halo between.
    pub fn new(windows: &Windows, [rows, columns]: [usize; 2], gaps: bool) -> Self {
        let [down, across] = windows.slides;
        let sharing =
            [Sharing::new(down, rows, true), Sharing::new(across, columns, gaps || rows == 1)];
        Self { slides: windows.slides, sharing }
    }

    /// The distance from one row of a tile to the next.
    pub fn pitch(&self) -> usize {
        self.sharing[1].length
    }

    /// An odd number of cache lines, so that the planes spread over the cache's sets.
    fn plane_len(&self) -> usize {
        (self.sharing[0].length.saturating_mul(self.pitch()).div_ceil(MAX_LANES) | 1)
            .saturating_mul(MAX_LANES)
    }

    /// The floats of one channel.
    pub fn len(&self) -> usize {
        self.plane_len().saturating_mul(self.sharing[0].planes * self.sharing[1].planes)
    }

    /// Where each tap of the tile's first pixel is, in the order of a filter.
    pub fn offsets(&self) -> impl Iterator<Item = usize> + use<> {
        let (Self { slides, sharing: [down, across] }, plane_len) = (*self, self.plane_len());
        (0..slides[0].size * slides[1].size).map(move |tap| {
            let (y, x) = (tap / slides[1].size, tap % slides[1].size);
            let plane = y % down.planes * across.planes + x % across.planes;
            plane * plane_len
                + y / down.planes * down.shift * across.length
                + x / across.planes * across.shift
        })
    }

    /// What each channel of `x` gives to the tile that starts at this row and column. The rest is padding.
    pub fn pieces(&self, windows: &Windows, start: [usize; 2]) -> Vec<Piece> {
        // The indices of a plane that are inside the image, and the image's index for the first.
        let inside = |axis: usize, plane: usize| {
            let (Slide { stride, padding, dilation, .. }, length) =
                (self.slides[axis], self.sharing[axis].length);
            let origin = start[axis] * stride + plane * dilation;
            let reaching = |index: usize| index.saturating_sub(origin).div_ceil(stride).min(length);
            let range = reaching(padding)..reaching(padding + windows.x.shape[axis + 2]);
            (!range.is_empty()).then(|| (origin + range.start * stride - padding, range))
        };
        let across = self.sharing[1].planes;
        let pieces = (0..self.sharing[0].planes * across).filter_map(|plane| {
            let ((top, rows), (left, columns)) =
                (inside(0, plane / across)?, inside(1, plane % across)?);
            Some(Piece {
                from: top * windows.x.strides[2] + left * windows.x.strides[3],
                to: plane * self.plane_len() + rows.start * self.pitch() + columns.start,
                shape: [rows.len(), columns.len()],
            })
        });
        pieces.collect()
    }

    /// Copies the pieces of some channels of an image, and leaves the padding as it is.
    pub fn pack<S: Isa>(
        &self,
        isa: S,
        x: Bound<'_, '_>,
        image: usize,
        channels: Range<usize>,
        pieces: &[Piece],
        to: &mut [f32],
    ) {
        let strides = &x.view.strides[..];
        let steps = [0, 1].map(|axis| strides[axis + 2].wrapping_mul(self.slides[axis].stride));
        isa.vectorize(
            #[inline(always)]
            || {
                with_float!(x.view.dtype, T => for (channel, to) in channels.zip(to.chunks_mut(self.len())) {
                    let plane = &x.whole.as_slice::<T>()[x.offset(&[image, channel])..];
                    if let Some(Piece { from, shape, .. }) = pieces.first() {
                        let span = (shape[0] - 1) * steps[0] + (shape[1] - 1) * steps[1] + 1;
                        let next = plane.as_ptr().wrapping_add(strides[1] + from).cast::<u8>();
                        let bytes = (span * size_of::<T>()).min(PREFETCHED);
                        (0..bytes).step_by(LINE).for_each(|at| prefetch(next.wrapping_add(at)));
                    }
                    for piece in pieces {
                        for row in 0..piece.shape[0] {
                            let to = &mut to[piece.to + row * self.pitch()..][..piece.shape[1]];
                            T::widen_strided(isa, &plane[piece.from + row * steps[0]..], steps[1], to);
                        }
                    }
                })
            },
        );
    }
}

/// The tiles of a plane: runs of whole rows, or pieces of one.
#[derive(Clone, Copy)]
pub struct Tiles {
    plane: [usize; 2],
    pub shape: [usize; 2],
}

impl Tiles {
    /// Of equal size, as nearly as they can be, with at most so many pixels each.
    pub fn new(windows: &Windows, pixels: usize) -> Self {
        let [.., rows, columns] = windows.result_shape(0);
        let even = |length: usize, most: usize| length.div_ceil(length.div_ceil(most));
        let shape = match pixels / columns {
            0 => [1, even(columns, pixels).next_multiple_of(GRAIN).min(pixels)],
            most => [even(rows, most), columns],
        };
        Self { plane: [rows, columns], shape }
    }

    pub fn count(&self) -> usize {
        self.plane[0].div_ceil(self.shape[0]) * self.plane[1].div_ceil(self.shape[1])
    }

    pub fn pixels(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// The first row and column of a tile, and the numbers of its pixels.
    pub fn tile(&self, index: usize) -> ([usize; 2], Range<usize>) {
        let across = self.plane[1].div_ceil(self.shape[1]);
        let start = [index / across * self.shape[0], index % across * self.shape[1]];
        let [rows, columns] =
            [0, 1].map(|axis| self.shape[axis].min(self.plane[axis] - start[axis]));
        let first = start[0] * self.plane[1] + start[1];
        (start, first..first + rows * columns)
    }
}
