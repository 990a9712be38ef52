//! The way from a tile's sums, through the epilogue, to the output.

use std::ops::Range;

use heapwise_backend::{ConvolutionEpilogue, Map, View};

use crate::kernels::Workspace;
use crate::kernels::expr::{Affine, Epilogue, Program, Source};
use crate::operand::{Bound, Matrix, Slots};
use crate::simd::{Isa, MAX_LANES};

/// The views are `[batch, outputs, pixels]`.
pub struct Results {
    program: Option<Program>,
    affine: Option<Affine>,
    operands: Vec<View>,
    pub out: View,
}

impl Results {
    /// `None` if the pixels of some operand are not evenly spaced.
    pub fn new(epilogue: Option<&ConvolutionEpilogue>, out: &View) -> Option<Self> {
        let shape = [out.shape[0], out.shape[1], out.shape[2] * out.shape[3]];
        let flat = |view: &View| Some(view.with_layout(view.reshape(&shape)?));
        let operands: Vec<View> =
            epilogue.iter().flat_map(|own| &own.operands).map(flat).collect::<Option<_>>()?;
        let is_uniform = |input: usize| operands.get(input).is_some_and(|own| own.strides[2] == 0);
        let program = epilogue.map(|own| Program::new(&own.expr, [].into_iter(), is_uniform));
        let out = flat(out)?;
        // The sums are read as a row like that of the output.
        let affine = epilogue
            .and_then(|own| Affine::new(&own.expr, &[], operands.iter().chain([&out]), &out));
        Some(Self { program, affine, operands, out })
    }

    pub fn writer<'a, 'w: 'a>(
        &'a self,
        slots: Slots<'a>,
        workspace: &mut Workspace<'w>,
    ) -> Writer<'a> {
        Writer {
            epilogue: self.program.as_ref().map(|program| Epilogue::new(program, workspace)),
            affine: self.affine.as_ref(),
            operands: std::array::from_fn(|input| {
                self.operands.get(input).map(|view| slots.bind(view))
            }),
            out: slots.bind(&self.out),
        }
    }
}

/// The [`Results`] of one task.
pub struct Writer<'a> {
    epilogue: Option<Epilogue<'a>>,
    affine: Option<&'a Affine>,
    operands: [Option<Bound<'a, 'a>>; Map::MAX_INPUTS],
    pub out: Bound<'a, 'a>,
}

impl Writer<'_> {
    /// Finishes whole planes of one image, whose sums are transposed, with a pixel in each row.
    pub fn store_transposed<S: Isa>(
        &mut self,
        isa: S,
        image: usize,
        outputs: Range<usize>,
        sums: &mut [f32],
        spare: &mut [f32],
    ) {
        let pixels = self.out.view.shape[2];
        if self.epilogue.is_none() {
            return self
                .out
                .matrix(&[image])
                .narrow(outputs, 0..pixels)
                .transposed()
                .write(isa, sums, MAX_LANES);
        }
        let stride = pixels.next_multiple_of(MAX_LANES);
        Matrix::of(sums, [pixels, MAX_LANES], MAX_LANES).transposed().read(isa, spare, stride);
        for (output, sums) in outputs.zip(spare.chunks(stride)) {
            self.store(isa, [image, output], &(0..pixels), sums);
        }
    }

    /// Finishes some pixels of the plane at `[image, output]`, from the start of `sums`.
    pub fn store<S: Isa>(
        &mut self,
        isa: S,
        plane: [usize; 2],
        pixels: &Range<usize>,
        sums: &[f32],
    ) {
        let out = self.out.row(&plane).narrow(pixels.clone());
        if let Some(affine) = self.affine.filter(|_| pixels.len() >= S::LANES) {
            let operand = |input: usize| match self.operands[input] {
                Some(own) => own.floats_from(&[plane[0], plane[1], pixels.start]),
                None => sums,
            };
            return isa.vectorize(
                #[inline(always)]
                || affine.store(isa, operand, out),
            );
        }
        let Some(epilogue) = &mut self.epilogue else { return out.write(isa, sums) };
        epilogue.store(isa, out, |input| match self.operands[input] {
            Some(operand) => Source::Row(operand.row(&plane).narrow(pixels.clone())),
            None => Source::Floats(sums),
        });
    }
}
