//! The input under a tile of the output, in f32 and with its padding.
//!
//! A patch has a few planes for each channel. A plane holds the elements that one tap meets, with a
//! row for each row of the tile. Taps that are whole strides apart can share a plane, which then has
//! a halo of further rows or columns. With no sharing at all, it is im2col.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use heapwise_backend::{Slide, View, Windows};

use crate::kernels::Workspace;
use crate::operand::{Bound, Slots};
use crate::simd::{Float, Isa, LINE, MAX_LANES, prefetch, with_float};

/// The most bytes of the next channel that are asked for at once. More are asked for row by row.
const PREFETCHED: usize = 4096;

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
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Piece {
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

    pub fn packer<'a, 'w: 'a>(
        &'a self,
        x: &'a View,
        slots: Slots<'a>,
        workspace: &mut Workspace<'w>,
    ) -> Packer<'a> {
        let planes = self.sharing[0].planes * self.sharing[1].planes;
        let pieces = cast_slice_mut(workspace.take(planes * size_of::<Piece>() / size_of::<f32>()));
        Packer { patch: self, x: slots.bind(x), pieces, count: 0 }
    }
}

/// Copies the input of one tile after another.
pub struct Packer<'a> {
    patch: &'a Patch,
    x: Bound<'a, 'a>,
    /// The first `count` are what each channel gives to the tile. The rest of a patch is padding.
    pieces: &'a mut [Piece],
    count: usize,
}

impl Packer<'_> {
    /// Turns to the tile that starts at this row and column.
    pub fn move_to(&mut self, start: [usize; 2]) {
        let (patch, x) = (self.patch, self.x.view);
        // The image's index for the first element of a plane that is inside it, and all those elements.
        let inside = |axis: usize, plane: usize| {
            let Slide { stride, padding, dilation, .. } = patch.slides[axis];
            let (origin, length) =
                (start[axis] * stride + plane * dilation, patch.sharing[axis].length);
            let reaching = |index: usize| index.saturating_sub(origin).div_ceil(stride).min(length);
            let range = reaching(padding)..reaching(padding + x.shape[axis + 2]);
            (!range.is_empty()).then(|| (origin + range.start * stride - padding, range))
        };
        let across = patch.sharing[1].planes;
        self.count = 0;
        for plane in 0..self.pieces.len() {
            let Some(((top, rows), (left, columns))) =
                inside(0, plane / across).zip(inside(1, plane % across))
            else {
                continue;
            };
            self.pieces[self.count] = Piece {
                from: top * x.strides[2] + left * x.strides[3],
                to: plane * patch.plane_len() + rows.start * patch.pitch() + columns.start,
                shape: [rows.len(), columns.len()],
            };
            self.count += 1;
        }
    }

    /// Copies some channels of an image, and leaves the padding as it is.
    pub fn pack<S: Isa>(&self, isa: S, image: usize, channels: Range<usize>, to: &mut [f32]) {
        let (Self { patch, x, .. }, pieces) = (self, &self.pieces[..self.count]);
        let strides = &x.view.strides[..];
        let steps = [0, 1].map(|axis| strides[axis + 2].wrapping_mul(patch.slides[axis].stride));
        // The other pieces lie among the rows of the first.
        let Some(first) = pieces.first() else { return };
        let row_span = (first.shape[1] - 1) * steps[1] + 1;
        let span = (first.shape[0] - 1) * steps[0] + row_span;
        let is_long = span * x.view.dtype.size() > PREFETCHED;
        // Narrower vectors have slow masks and shuffles.
        let is_short = |piece: &Piece| {
            piece.shape[1] <= S::LANES && (piece.shape[1] - 1) * steps[1] < 2 * S::LANES
        };
        let shuffle =
            (S::LANES == MAX_LANES && !is_long && pieces.iter().all(is_short)).then(|| {
                let indices: [u32; MAX_LANES] =
                    std::array::from_fn(|lane| lane.wrapping_mul(steps[1]) as u32);
                isa.load(cast_slice(&indices))
            });
        isa.vectorize(
            #[inline(always)]
            || {
                with_float!(x.view.dtype, T => for (channel, to) in channels.zip(to.chunks_mut(patch.len())) {
                    let plane = &x.whole.as_slice::<T>()[x.offset(&[image, channel])..];
                    let ask_for = |from: usize, len: usize| {
                        let next = plane.as_ptr().wrapping_add(strides[1] + from).cast::<u8>();
                        let bytes = (len * size_of::<T>()).min(PREFETCHED);
                        (0..bytes).step_by(LINE).for_each(|at| prefetch(next.wrapping_add(at)));
                    };
                    if !is_long {
                        ask_for(first.from, span);
                    }
                    for (index, piece) in pieces.iter().enumerate() {
                        if let Some(indices) = shuffle.filter(|_| size_of::<T>() == size_of::<f32>()) {
                            let (from, to) = (cast_slice(&plane[piece.from..]), &mut to[piece.to..]);
                            shuffle_rows(isa, indices, piece.shape, (from, steps), (to, patch.pitch()));
                            continue;
                        }
                        for row in 0..piece.shape[0] {
                            let from = piece.from + row * steps[0];
                            if is_long && index == 0 {
                                ask_for(from, row_span);
                            }
                            let to = &mut to[piece.to + row * patch.pitch()..][..piece.shape[1]];
                            T::widen_strided(isa, &plane[from..], steps[1], to);
                        }
                    }
                })
            },
        );
    }
}

/// Copies rows that each fill at most one vector, and lie within two.
#[inline(always)]
fn shuffle_rows<S: Isa>(
    isa: S,
    indices: S::Vector,
    [rows, columns]: [usize; 2],
    (from, steps): (&[f32], [usize; 2]),
    (to, pitch): (&mut [f32], usize),
) {
    let span = (columns - 1) * steps[1] + 1;
    let (from, to) =
        (&from[..(rows - 1) * steps[0] + span], &mut to[..(rows - 1) * pitch + columns]);
    for row in 0..rows {
        let (source, target) = (row * steps[0], row * pitch);
        // SAFETY: both slices end with their last rows.
        let (from, to) = unsafe {
            (
                from.get_unchecked(source..source + span),
                to.get_unchecked_mut(target..target + columns),
            )
        };
        isa.store_first(to, isa.permute(isa.load_pair(from), indices));
    }
}
