//! Margins that hold one number.

use heapwise_backend::{Uniform, View};

use super::{Steps, maps};

impl Steps {
    /// Adds so many indices before and after each of the last axes.
    pub fn pad(&mut self, x: &View, margins: &[[usize; 2]], value: Uniform) -> View {
        if margins.iter().all(|&margin| margin == [0, 0]) {
            return x.clone();
        }
        let (mut shape, axes) = (x.shape.clone(), x.rank() - margins.len()..x.rank());
        axes.clone().zip(margins).for_each(|(axis, [before, after])| shape[axis] += before + after);
        let out = self.temporary(x.dtype, &shape);
        self.push(maps::fill(value, &out));
        let inside = axes.zip(margins);
        let inside = inside
            .fold(out.clone(), |view, (axis, margin)| view.part(axis, margin[0], x.shape[axis]));
        self.push(maps::convert(x, &inside));
        out
    }
}
