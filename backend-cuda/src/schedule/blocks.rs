//! Quantised weights: their types in `blocks.cuh`, and the kernel that makes floats of them.

use heapwise_backend::{Blocks, Codes, DType, Factors, Field, Gather, Grid, Plane, Run, View};

use super::{Params, Schedule, shape, thread_for_each};
use crate::compiler::Variant;

/// The C++ type of a float or quantised weight.
pub fn weight_type(dtype: DType) -> String {
    let Some(blocks) = dtype.blocks() else { return dtype.to_string() };
    let Blocks { len, bytes, codes, levels, scale, scale_type, shift, group, factors } = *blocks;
    let factors = match factors {
        Factors::None => "NoFactors".into(),
        Factors::Scales { scales } => format!("Scales<{}>", field(scales)),
        Factors::Nibbles { offset } => format!("Nibbles<{offset}>"),
        Factors::Sixes { offset } => format!("Sixes<{offset}>"),
        Factors::Odd { scales, divisor } => format!("Odd<{}, {divisor}>", run(scales)),
    };
    let levels = words(levels.into_iter().flat_map(bytemuck::cast::<_, [[u8; 4]; 4]>));
    let (shift, rest) = (shift.unwrap_or(0), format!("{group}, {factors}{levels}"));
    match codes {
        Codes::Integers(codes) => {
            let codes = field(codes);
            format!("Blocks<{len}, {bytes}, {codes}, {scale_type:?}, {scale}, {shift}, {rest}>")
        }
        Codes::Floats { .. } => format!("FloatBlocks<{len}>"),
        Codes::Grid(Grid { points, dimension, low, high, signs }) => {
            let runs = [run(low), high.map_or("void".into(), run), run(signs)].join(", ");
            let points = words(points.iter().copied());
            format!("GridBlocks<{len}, {bytes}, Grid<{dimension}, {runs}{points}>, {rest}>")
        }
    }
}

/// Further arguments of a template.
fn words(words: impl Iterator<Item = [u8; 4]>) -> String {
    words.map(|word| format!(", {}u", u32::from_le_bytes(word))).collect()
}

fn run(Run { offset, bits, step, period }: Run) -> String {
    format!("Run<{offset}, {bits}, {step}, {period}>")
}

fn field(Field { low, high, zero }: Field) -> String {
    let plane = |Plane { offset, width, bits }| format!("Plane<{offset}, {width}, {bits}>");
    format!("Field<{}, {}, {zero}>", plane(low), high.map_or("void".into(), plane))
}

impl Schedule {
    /// Decodes the rows that a gather names, or else all of them.
    pub(super) fn decode(&mut self, table: &View, gather: Option<&Gather>, out: &View) {
        let ([rows, _], [_, columns], octets) = (shape(table), shape(out), out.len() / 8);
        let skip = gather.map_or(0, |gather| gather.skip);
        let (base, keeps) = gather.map_or((0, false), |gather| (gather.base, gather.keep_missing));
        let ids = gather.map(|gather| &gather.ids);
        let variant = Variant::new("decode")
            .define("TABLE", weight_type(table.dtype))
            .define("OUT", out.dtype)
            .define("ID", ids.map_or(DType::I32, |ids| ids.dtype))
            .define("ALIGNED", out.has_aligned_rows(8));
        let params = Params::default().view(table).optional(ids, 1).view(out);
        let params =
            params.numbers([octets, rows, base, keeps.into(), skip]).divisors([columns / 8]);
        self.launch(variant, thread_for_each(octets), params);
    }
}
