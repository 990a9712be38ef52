//! The quantised weights of a Hugging Face checkpoint, which keeps their codes and their scales apart.

use heapwise::DType;
use rayon::prelude::*;

use super::recipe::widen;

/// The rows that share each scale of FP8.
const FP8_ROWS: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scaled {
    /// `NAME_blocks` has two neighbours in each byte, and `NAME_scales` an exponent for each 32.
    Mxfp4,
    /// `NAME` has the codes, and `NAME_scale_inv` a float for each 128 by 128.
    Fp8,
}

impl Scaled {
    /// The kind of a tensor, if the file has scales for it.
    pub fn of(name: &str, contains: impl Fn(&str) -> bool) -> Option<Self> {
        let is_mxfp4 = name.ends_with("_blocks");
        is_mxfp4.then_some(Self::Mxfp4).or(contains(&Self::Fp8.scales(name)).then_some(Self::Fp8))
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::Mxfp4 => DType::MXFP4,
            Self::Fp8 => DType::FP8,
        }
    }

    /// The name of a tensor's scales.
    pub fn scales(self, name: &str) -> String {
        match self {
            Self::Mxfp4 => format!("{}_scales", name.trim_end_matches("_blocks")),
            Self::Fp8 => format!("{name}_scale_inv"),
        }
    }

    /// Those of the codes and the scales of a weight that is at least a matrix of whole blocks.
    pub fn shapes(self, shape: &[usize]) -> Option<[Vec<usize>; 2]> {
        let (&[ref outer @ .., rows, columns], block) = (shape, self.dtype().block_len()) else {
            return None;
        };
        let with = |inner: &[usize]| [outer, inner].concat();
        columns.is_multiple_of(block).then(|| match self {
            Self::Mxfp4 => [with(&[rows, columns / block, 16]), with(&[rows, columns / block])],
            Self::Fp8 => [shape.into(), with(&[rows.div_ceil(FP8_ROWS), columns / block])],
        })
    }

    pub fn accepts(self, codes: DType, scales: DType) -> bool {
        codes == DType::U8 && if self == Self::Fp8 { scales.is_float() } else { scales == codes }
    }

    /// The blocks of matrices of `rows` by `columns`.
    pub fn join(
        self,
        codes: &[u8],
        (scale_dtype, scales): (DType, &[u8]),
        [rows, columns]: [usize; 2],
    ) -> Vec<u8> {
        let (size, across) = (self.dtype().size(), columns / self.dtype().block_len());
        let code_bytes = if self == Self::Mxfp4 { 16 } else { 128 };
        let mut blocks = vec![0; codes.len() / code_bytes * size];
        let pairs = blocks.par_chunks_mut(size).zip(codes.par_chunks(code_bytes)).enumerate();
        pairs.with_min_len(1024).for_each(|(at, (block, codes))| match self {
            Self::Mxfp4 => {
                let code = |index: usize| codes[index / 2] >> (index % 2 * 4) & 15;
                block[0] = scales[at];
                (0..16).for_each(|index| block[1 + index] = code(index) | code(index + 16) << 4);
            }
            Self::Fp8 => {
                let (matrix, row) = (at / across / rows, at / across % rows);
                let band = matrix * rows.div_ceil(FP8_ROWS) + row / FP8_ROWS;
                let scale = &scales[(band * across + at % across) * scale_dtype.size()..];
                block[..4].copy_from_slice(&widen(scale_dtype, scale).to_le_bytes());
                block[4..].copy_from_slice(codes);
            }
        });
        blocks
    }
}
