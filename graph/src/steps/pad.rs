//! Margins that hold one number, and the windows that slide over them.

use heapwise_backend::{Constant, Slide, Uniform, View};

use super::{Steps, maps};

impl Steps {
    /// Adds so many indices before and after each of the last axes.
    pub fn pad(&mut self, x: &View, margins: &[[usize; 2]], value: Uniform) -> View {
        if margins.iter().all(|&margin| margin == [0, 0]) {
            return x.clone();
        }
        let (mut shape, axes) = (x.shape.clone(), x.rank() - margins.len()..x.rank());
        axes.clone().zip(margins).for_each(|(axis, [before, after])| shape[axis] += before + after);
        let out = self.temporary_like(std::slice::from_ref(x), x.dtype, &shape);
        self.push(maps::fill(value, &out));
        let inside = axes.zip(margins);
        let inside = inside
            .fold(out.clone(), |view, (axis, margin)| view.part(axis, margin[0], x.shape[axis]));
        self.push(maps::convert(x, &inside));
        out
    }

    /// What a window sees of `[batch, channels, ..]`, which it pads with `filler`. Each axis after the
    /// channels becomes the window's places, and its taps are as many new axes at the end.
    pub fn unfold(&mut self, x: &View, slides: &[Slide], filler: Constant) -> View {
        let margins = Vec::from_iter(slides.iter().map(|slide| [slide.padding; 2]));
        let padded = self.pad(x, &margins, filler.into());
        let mut layout = padded.layout.clone();
        for (axis, slide) in (2..).zip(slides) {
            layout.shape.push(slide.size);
            layout.strides.push(padded.stepped(axis, 0, slide.size, slide.dilation).strides[axis]);
            layout = layout.stepped(axis, 0, slide.places(x.shape[axis]), slide.stride);
        }
        padded.with_layout(layout)
    }
}
