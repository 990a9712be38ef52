//! Decodes quantised blocks into vectors, 16 elements at a time, as their table says.

use heapwise_backend::{Blocks, Codes, Factors, Field, Plane, ScaleType};

use super::{Isa, unroll};

/// The elements that are decoded at a time.
pub const SPAN: usize = 16;

/// A quantised dtype whose layout the compiler knows.
pub trait Format {
    const BLOCKS: Blocks;
}

/// The one at this place of `DType::QUANTIZED`.
pub struct Quantized<const PLACE: usize>;

impl<const PLACE: usize> Format for Quantized<PLACE> {
    const BLOCKS: Blocks = *heapwise_backend::DType::QUANTIZED[PLACE].blocks().unwrap();
}

/// Evaluates `$body` with the type `$F` standing for a quantised dtype.
macro_rules! with_format {
    ($dtype:expr, $F:ident => $body:expr) => {
        with_format!($dtype, $F => $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18)
    };
    ($dtype:expr, $F:ident => $body:expr; $($place:literal)*) => {
        match heapwise_backend::DType::QUANTIZED.iter().position(|&own| own == $dtype) {
            $(Some($place) => {
                type $F = $crate::simd::blocks::Quantized<$place>;
                $body
            })*
            _ => unreachable!("the dtype is quantised"),
        }
    };
}
pub(crate) use with_format;

/// Calls `take` with the place of each vector in a block, and its elements.
#[inline(always)]
pub fn decode<S: Isa, F: Format>(isa: S, block: &[u8], mut take: impl FnMut(usize, S::Vector)) {
    let block = &block[..F::BLOCKS.bytes];
    let scale = match F::BLOCKS.scale_type {
        ScaleType::F16 => isa.splat_f16(half_at(block, F::BLOCKS.scale)),
        other => isa.splat(other.read(&block[F::BLOCKS.scale..])),
    };
    if let Codes::Floats { low } = F::BLOCKS.codes {
        for (span, codes) in block[low.offset..].as_chunks::<SPAN>().0.iter().enumerate() {
            let floats = each(
                #[inline(always)]
                |i| Codes::float(codes[i]),
            );
            for v in 0..SPAN / S::LANES {
                take(span * SPAN / S::LANES + v, isa.mul(scale, isa.load(&floats[v * S::LANES..])));
            }
        }
        return;
    }
    let shift = isa.splat_f16(F::BLOCKS.shift.map_or(
        0,
        #[inline(always)]
        |at| half_at(block, at),
    ));
    let [mut scales, mut shifts] = [[0.0; SPAN]; 2];
    let factors = factors::<F>(block);
    if let Some([of_scale, of_shift]) = &factors {
        let scale = isa.mul(scale, isa.splat(F::BLOCKS.unit()));
        let shift = isa.mul(shift, isa.splat(-1.0));
        unroll!(v in ..SPAN / S::LANES => {
            let at = v * S::LANES;
            isa.store(&mut scales[at..], isa.mul(scale, isa.widen_i8(&of_scale[at..])));
            isa.store(&mut shifts[at..], isa.mul(shift, isa.widen_i8(&of_shift[at..])));
        });
    }
    unroll!(span in ..F::BLOCKS.len / SPAN => {
        let (codes, group) = (codes::<S, F>(isa, block, span * SPAN), span * SPAN / F::BLOCKS.group);
        let (scale, shift) = match factors {
            Some(_) => (isa.splat(scales[group]), isa.splat(shifts[group])),
            None => (scale, shift),
        };
        for v in 0..SPAN / S::LANES {
            let codes = isa.widen_i8(&codes[v * S::LANES..]);
            take(span * SPAN / S::LANES + v, match F::BLOCKS.shift {
                Some(_) => isa.mul_add(scale, codes, shift),
                None => isa.mul(scale, codes),
            });
        }
    });
}

/// `array::from_fn`, which the compiler may leave outside the instruction set's function.
#[inline(always)]
fn each<T: Copy + Default>(item: impl Fn(usize) -> T) -> [T; SPAN] {
    let mut items = [T::default(); SPAN];
    unroll!(i in ..SPAN => { items[i] = item(i) });
    items
}

#[inline(always)]
fn half_at(block: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([block[at], block[at + 1]])
}

#[inline(always)]
fn codes<S: Isa, F: Format>(isa: S, block: &[u8], first: usize) -> [i8; SPAN] {
    let (mut codes, zero) = match F::BLOCKS.codes {
        Codes::Integers(Field { low, zero, .. }) => (span_of(isa, block, low, first, 0), zero),
        Codes::Floats { .. } => unreachable!("floats are decoded apart"),
        Codes::Grid(grid) => {
            let mut quads = [[0; 4]; SPAN / 4];
            unroll!(quad in ..SPAN / 4 => { quads[quad] = grid.codes(block, first / 4 + quad) });
            (bytemuck::cast(quads), 0)
        }
    };
    if let Some(levels) = F::BLOCKS.levels {
        return bytemuck::cast(isa.look_up(bytemuck::cast(levels), codes));
    }
    if let Codes::Integers(Field { low, high: Some(high), .. }) = F::BLOCKS.codes {
        let top = span_of(isa, block, high, first, low.bits);
        codes = each(
            #[inline(always)]
            |i| codes[i] | top[i],
        );
    }
    each(
        #[inline(always)]
        |i| (codes[i] as i8).wrapping_sub(zero),
    )
}

/// The numbers of a plane from `first`, each moved `up` by some bits.
#[inline(always)]
fn span_of<S: Isa>(isa: S, block: &[u8], plane: Plane, first: usize, up: usize) -> [u8; SPAN] {
    let (byte, bit) = plane.place(first);
    if plane.width == 1 {
        let pair = bytemuck::cast([half_at(block, byte); SPAN / 2]);
        let spread = isa.look_up(pair, const { [0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1] });
        return each(
            #[inline(always)]
            |i| if spread[i] & 1 << (i % 8) == 0 { 0 } else { 1 << up },
        );
    }
    let (bytes, mask) = (&block[byte..][..SPAN], u8::MAX >> (8 - plane.bits));
    each(
        #[inline(always)]
        |i| (bytes[i] >> bit & mask) << up,
    )
}

/// What each group multiplies the scale by, and minus the shift.
#[inline(always)]
fn factors<F: Format>(block: &[u8]) -> Option<[[i8; SPAN]; 2]> {
    let [mut scales, mut minima] = [[0u8; SPAN]; 2];
    match F::BLOCKS.factors {
        Factors::None => return None,
        Factors::Scales { scales: Field { low, high, zero } } => {
            unroll!(group in ..F::BLOCKS.len / F::BLOCKS.group => {
                let top = if let Some(high) = high { number(block, high, group) << low.bits } else { 0 };
                scales[group] = (number(block, low, group) | top).wrapping_sub(zero as u8);
            });
        }
        Factors::Odd { scales: run, .. } => {
            unroll!(group in ..F::BLOCKS.len / F::BLOCKS.group => {
                scales[group] = 1 + 2 * run.number(block, group) as u8;
            });
        }
        Factors::Nibbles { offset } => {
            scales = each(
                #[inline(always)]
                |group| block[offset + group] & 15,
            );
            minima = each(
                #[inline(always)]
                |group| block[offset + group] >> 4,
            );
        }
        Factors::Sixes { offset } => {
            let [a, b, c]: [u32; 3] = bytemuck::pod_read_unaligned(&block[offset..][..12]);
            scales =
                bytemuck::cast([a & 0x3f3f_3f3f, c & 0x0f0f_0f0f | a >> 2 & 0x3030_3030, 0, 0]);
            minima = bytemuck::cast([
                b & 0x3f3f_3f3f,
                c >> 4 & 0x0f0f_0f0f | b >> 2 & 0x3030_3030,
                0,
                0,
            ]);
        }
    }
    Some(bytemuck::cast([scales, minima]))
}

#[inline(always)]
fn number(block: &[u8], plane: Plane, index: usize) -> u8 {
    let (byte, bit) = plane.place(index);
    block[byte] >> bit & u8::MAX >> (8 - plane.bits)
}
