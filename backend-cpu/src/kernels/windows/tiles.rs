//! The tiles of the output that tasks take.

use std::ops::Range;

use heapwise_backend::{Slide, Windows};

use crate::kernels::expr::GRAIN;

/// Settings that give the same windows, and are no larger than they need be.
pub fn simplified_slides(Windows { x, slides }: &Windows) -> [Slide; 2] {
    let mut slides = *slides;
    for (slide, &length) in slides.iter_mut().zip(&x.shape[2..]) {
        slide.dilation = if slide.size == 1 { 1 } else { slide.dilation };
        slide.stride = slide.stride.min(length + 2 * slide.padding);
    }
    slides
}

/// The same windows with those settings, and as one long row where they move in that way.
pub fn simplified(windows: &Windows) -> Windows {
    let (mut x, slides) = (windows.x.clone(), simplified_slides(windows));
    let row = [x.shape[0], x.shape[1], 1, x.shape[2] * x.shape[3]];
    if let Some(layout) = x.reshape(&row).filter(|_| slides == [Slide::NONE; 2]) {
        x.layout = layout;
    }
    Windows { x, slides }
}

/// The tiles of a plane: runs of whole rows, or pieces of one.
#[derive(Clone, Copy)]
pub struct Tiles {
    plane: [usize; 2],
    pub shape: [usize; 2],
}

impl Tiles {
    /// Those of the places of a window.
    pub fn new(windows: &Windows, pixels: usize) -> Self {
        let [.., rows, columns] = windows.result_shape(0);
        Self::of([rows, columns], pixels)
    }

    /// Of equal size, as nearly as they can be, with at most so many pixels each.
    pub fn of([rows, columns]: [usize; 2], pixels: usize) -> Self {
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

    /// The first row and column of a tile, and its shape.
    pub fn rectangle(&self, index: usize) -> ([usize; 2], [usize; 2]) {
        let across = self.plane[1].div_ceil(self.shape[1]);
        let start = [index / across * self.shape[0], index % across * self.shape[1]];
        (start, [0, 1].map(|axis| self.shape[axis].min(self.plane[axis] - start[axis])))
    }

    /// The first row and column of a tile, and the numbers of its pixels.
    pub fn tile(&self, index: usize) -> ([usize; 2], Range<usize>) {
        let (start, [rows, columns]) = self.rectangle(index);
        let first = start[0] * self.plane[1] + start[1];
        (start, first..first + rows * columns)
    }
}
