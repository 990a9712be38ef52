//! The windows that convolutions and pools slide over `[batch, channels, ..]`.

use heapwise_core::nn::Window;
use heapwise_core::{Literal, Tensor};

use super::call::{product, size, sizes};
use super::rearrange::pad_or_crop;
use super::{Call, Outcome};

/// How a window moves along one axis.
#[derive(Clone, Copy)]
pub struct Slide {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding at the start and at the end.
    pub pads: [usize; 2],
    /// What the last window takes beyond the padding, where a pool rounds its length up.
    pub overhang: usize,
}

/// Calls the one of three functions that is for as many axes as there are slides. `$window` stands
/// for the engine's window, and `$size` for its lengths.
macro_rules! by_axes {
    ($slides:expr, |$size:pat_param, $window:ident| $one:expr, $two:expr, $three:expr) => {
        match $slides.len() {
            1 => {
                let ($size, $window) = $crate::ops::window::of_engine::<1>($slides);
                Ok($one?)
            }
            2 => {
                let ($size, $window) = $crate::ops::window::of_engine::<2>($slides);
                Ok($two?)
            }
            _ => {
                let ($size, $window) = $crate::ops::window::of_engine::<3>($slides);
                Ok($three?)
            }
        }
    };
}
pub(super) use by_axes;

impl Slide {
    /// From the window's first element to past its last.
    pub fn reach(&self) -> i64 {
        (self.size as i64 - 1) * self.dilation as i64 + 1
    }

    /// The part of the padding that is at both ends, which the engine adds itself.
    pub fn shared_pad(&self) -> usize {
        self.pads[0].min(self.pads[1] + self.overhang)
    }

    pub fn margins(&self) -> [i64; 2] {
        [self.pads[0] as i64, (self.pads[1] + self.overhang) as i64]
    }

    /// How many places it has on an axis.
    pub fn places(&self, length: usize) -> Outcome<usize> {
        let room = length as i64 + self.margins().iter().sum::<i64>() - self.reach();
        require!(
            room >= 0,
            "the window spans {}, which is more than the padded input",
            self.reach()
        );
        size(room / self.stride as i64 + 1)
    }
}

pub fn of_engine<const N: usize>(slides: &[Slide]) -> ([usize; N], Window<N>) {
    let each = |field: fn(&Slide) -> usize| std::array::from_fn(|axis| field(&slides[axis]));
    let mut window = Window::default();
    window.stride = each(|own| own.stride);
    window.dilation = each(|own| own.dilation);
    window.padding = each(Slide::shared_pad);
    (each(|own| own.size), window)
}

/// The lengths after the batch and the channels.
pub fn spatial(shape: &[usize]) -> Outcome<&[usize]> {
    require!(
        (3..=5).contains(&shape.len()),
        "it needs 1 to 3 axes after the channels, not {shape:?}"
    );
    Ok(&shape[2..])
}

/// A list of settings with so many elements.
pub fn listed(c: &Call<'_>, name: &str, count: usize, default: usize) -> Outcome<Vec<usize>> {
    let given = c.ints(name)?.filter(|own| !own.is_empty());
    let list = given.map_or(Ok(vec![default; count]), sizes)?;
    require!(list.len() == count, "`{name}` must have {count} elements");
    Ok(list)
}

/// The slides of a window of some size, with the padding that `pads` states.
pub fn stated(c: &Call<'_>, kernel: &[usize]) -> Outcome<Vec<Slide>> {
    let count = kernel.len();
    let (strides, dilations) = (listed(c, "strides", count, 1)?, listed(c, "dilations", count, 1)?);
    let pads = listed(c, "pads", 2 * count, 0)?;
    require!(
        kernel
            .iter()
            .chain(&strides)
            .chain(&dilations)
            .all(|&own| size(own as i64).is_ok() && own > 0),
        "the window's size, stride and dilation must be from 1 to 2^31 - 1"
    );
    let slide = |axis: usize| Slide {
        size: kernel[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        pads: [pads[axis], pads[count + axis]],
        overhang: 0,
    };
    Ok((0..count).map(slide).collect())
}

pub fn auto_pad(c: &Call<'_>) -> Outcome<&'static str> {
    c.choice("auto_pad", &["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"])
}

/// The same over axes of some lengths, with `auto_pad` and `ceil_mode` applied.
pub fn slides(c: &Call<'_>, lengths: &[usize], kernel: &[usize]) -> Outcome<Vec<Slide>> {
    require!(
        kernel.len() == lengths.len(),
        "the window {kernel:?} does not fit the axes {lengths:?}"
    );
    let mut slides = stated(c, kernel)?;
    for (slide, &length) in slides.iter_mut().zip(lengths) {
        let (stride, length) = (slide.stride as i64, length as i64);
        match auto_pad(c)? {
            "VALID" => slide.pads = [0; 2],
            mode @ ("SAME_UPPER" | "SAME_LOWER") => {
                let total = size(((length - 1) / stride * stride + slide.reach() - length).max(0))?;
                let before = if mode == "SAME_UPPER" { total / 2 } else { total.div_ceil(2) };
                slide.pads = [before, total - before];
            }
            _ => {}
        }
        if c.flag("ceil_mode", false)? {
            let [before, after] = slide.margins();
            let room = length + before + after - slide.reach();
            let overhang = (-room).rem_euclid(stride);
            // The last window must start inside the input or the first padding.
            if room + overhang < length + before {
                slide.overhang = size(overhang)?;
            }
        }
    }
    Ok(slides)
}

/// Pads the axes after the channels by some margins.
pub fn pad_with(x: Tensor, margins: impl Iterator<Item = [i64; 2]>, fill: Literal) -> Outcome {
    pad_or_crop(x, &Vec::from_iter((2..).zip(margins)), fill)
}

/// Adds the padding that the engine's windows, which pad both ends alike, leave out.
pub fn pad_unshared(x: Tensor, slides: &[Slide], fill: Literal) -> Outcome {
    let margins =
        slides.iter().map(|own| own.margins().map(|margin| margin - own.shared_pad() as i64));
    pad_with(x, margins, fill)
}

/// What lies under each place of the window, as `[batch, channels, places.., elements]`.
pub fn patches(x: &Tensor, slides: &[Slide], fill: Literal) -> Outcome {
    let places = slides.iter().zip(&x.shape()[2..]).map(|(own, &length)| own.places(length));
    let shape = [&x.shape()[..2], &places.collect::<Outcome<Vec<_>>>()?].concat();
    let padded = pad_with(x.clone(), slides.iter().map(Slide::margins), fill)?;
    let dense = |axis: usize| padded.shape()[axis + 1..].iter().product::<usize>();
    let scaled = |by: fn(&Slide) -> usize| {
        (2..).zip(slides).map(move |(axis, own)| dense(axis).saturating_mul(by(own)))
    };
    let strides = [dense(0), dense(1)]
        .into_iter()
        .chain(scaled(|own| own.stride))
        .chain(scaled(|own| own.dilation));
    let kernel = Vec::from_iter(slides.iter().map(|own| own.size));
    let windows =
        padded.as_strided(&[&shape[..], &kernel].concat(), &Vec::from_iter(strides), 0)?;
    Ok(windows.reshape(&[&shape[..], &[product(&kernel)?]].concat())?)
}
