//! Rearranges block-quantised weights into the engine's packed dtypes, as they are loaded.
//!
//! | Codes | Become | Bits for each weight |
//! |---|---|---|
//! | 4 bits, around 8 | q4_0 | 4.5 |
//! | 4 bits, with zero points | q5_0, which holds each code less its zero point | 5.5 |
//! | 8 bits, around 128 | q8_0 | 8.5 |

use heapwise_core::{DType, Device, Tensor, f16};

use super::quantized::{GATHER_BLOCKS, GATHER_PACKED, MATMUL_BLOCKS, MATMUL_PACKED};
use crate::code::{ABSENT, Attribute, Node, Slot};
use crate::file::{DataType, Stored};
use crate::ops;
use crate::values::Array;

/// The elements in a block of each of those dtypes.
const BLOCK: usize = 32;
/// How far a scale may move as it becomes an f16, as a share of the largest.
const MAX_SCALE_ERROR: f32 = 1.0 / 2048.0;

/// A constant `[rows, columns]` weight with a scale for each `block` columns, which can be packed.
pub struct Packed<'a> {
    codes: &'a Stored,
    scales: &'a Stored,
    zeros: Option<&'a Stored>,
    bits: usize,
    rows: usize,
    columns: usize,
    block: usize,
}

impl<'a> Packed<'a> {
    /// `stored` has each of the node's inputs that is a constant in the file.
    pub fn of(node: &Node, stored: &[Option<&'a Stored>]) -> Option<Self> {
        let input = |place: usize| stored.get(place).copied().flatten();
        let setting =
            |name: &str, default: i64| usize::try_from(node.int(name).unwrap_or(default)).ok();
        let (bits, block) = (setting("bits", 4)?, setting("block_size", 128)?);
        let (codes, rows) = match node.op.name {
            MATMUL_BLOCKS => (input(1)?, setting("N", 0)?),
            GATHER_BLOCKS => {
                let is_by_rows = setting("gather_axis", 0)? == 0
                    && matches!(node.int("quantize_axis"), None | Some(1 | -1));
                let table = input(0).filter(|own| is_by_rows && own.shape.len() == 2)?;
                (table, table.shape[0])
            }
            _ => return None,
        };
        let (scales, zeros) =
            (input(2)?, if node.input(3) == ABSENT { None } else { Some(input(3)?) });
        let columns = scales.len().checked_div(rows)?.checked_mul(block)?;
        let packed = Self { codes, scales, zeros, bits, rows, columns, block };
        let has_columns = node.int("K").is_none_or(|own| own == columns as i64);
        (has_columns && packed.is_regular()).then_some(packed)
    }

    fn is_regular(&self) -> bool {
        let Self { codes, scales, zeros, bits, rows, columns, block } = *self;
        let has_type = match bits {
            4 => codes.data_type == DataType::UINT8 || codes.data_type.has_4_bits(),
            8 => codes.data_type == DataType::UINT8 && zeros.is_none(),
            _ => false,
        };
        let fits = |zeros: &Stored| {
            zeros.data_type == codes.data_type
                && zeros.bytes.len() == (rows * self.zeros_per_row()).div_ceil(2)
        };
        has_type
            && columns > 0
            && block.is_multiple_of(BLOCK)
            && scales.dtype().is_float()
            && scales.len().is_multiple_of(rows)
            && (columns / 8 * bits).checked_mul(rows) == Some(codes.bytes.len())
            && zeros.is_none_or(fits)
    }

    /// Zero points that are packed in u8 start a new byte with each row.
    fn zeros_per_row(&self) -> usize {
        let blocks = self.columns / self.block;
        if self.codes.data_type.has_4_bits() { blocks } else { blocks.next_multiple_of(2) }
    }

    /// It is the same for weights that pack alike.
    pub fn identity(&self) -> Vec<usize> {
        let parts = [Some(self.codes), Some(self.scales), self.zeros].into_iter().flatten();
        let parts = parts.flat_map(|own| [own.bytes.as_ptr().addr(), own.data_type.0 as usize]);
        parts.chain([self.bits, self.rows, self.columns, self.block]).collect()
    }

    /// The node that takes the packed weight from a slot.
    pub fn node(&self, node: &Node, weight: Slot) -> Node {
        let (op, inputs) = match node.op.name {
            MATMUL_BLOCKS => {
                (MATMUL_PACKED, vec![node.input(0), weight, ABSENT, ABSENT, ABSENT, node.input(5)])
            }
            _ => (GATHER_PACKED, vec![weight, node.input(1)]),
        };
        let attributes = vec![("dtype".into(), Attribute::Int(self.scales.data_type.0.into()))];
        Node { op: ops::named(op), inputs, attributes: attributes.into(), ..node.clone() }
    }

    /// `None` if an f16 cannot hold the scales.
    pub fn upload(&self, device: &Device) -> heapwise_core::Result<Option<Tensor>> {
        let scales = Vec::from_iter(Array::of_stored(self.scales).floats());
        let allowed = scales.iter().fold(0f32, |most, own| most.max(own.abs())) * MAX_SCALE_ERROR;
        let halves = Vec::from_iter(scales.iter().map(|&own| f16::from_f32(own)));
        if !scales.iter().zip(&halves).all(|(own, half)| (own - half.to_f32()).abs() <= allowed) {
            return Ok(None);
        }
        let dtype = match self.bits {
            8 => DType::Q8_0,
            _ if self.zeros.is_some() || self.codes.data_type == DataType::UINT4 => DType::Q5_0,
            _ => DType::Q4_0,
        };
        let mut bytes = Vec::with_capacity(dtype.bytes(self.rows * self.columns) as usize);
        for (index, codes) in self.codes.bytes.chunks(BLOCK * self.bits / 8).enumerate() {
            let group = index / (self.block / BLOCK);
            bytes.extend(halves[group].to_le_bytes());
            match dtype {
                DType::Q8_0 => bytes.extend(codes.iter().map(|code| code ^ 0x80)),
                DType::Q4_0 => push_low_bits(&mut bytes, &self.unsigned(codes)),
                _ => {
                    let zero = self.zero(group);
                    let centred = self.unsigned(codes).map(|code| code + 16 - zero);
                    let top_bits =
                        centred.iter().rfold(0u32, |all, &code| all << 1 | u32::from(code >> 4));
                    bytes.extend(top_bits.to_le_bytes());
                    push_low_bits(&mut bytes, &centred);
                }
            }
        }
        Tensor::from_bytes(device, dtype, &[self.rows, self.columns], &bytes).map(Some)
    }

    /// The number at a place among 4-bit ones. A signed one is raised by 8.
    fn nibble(&self, bytes: &[u8], place: usize) -> u8 {
        let sign = if self.codes.data_type == DataType::INT4 { 8 } else { 0 };
        (bytes[place / 2] >> (place % 2 * 4) & 15) ^ sign
    }

    fn unsigned(&self, codes: &[u8]) -> [u8; BLOCK] {
        std::array::from_fn(|place| self.nibble(codes, place))
    }

    fn zero(&self, group: usize) -> u8 {
        let blocks = self.columns / self.block;
        let place = group / blocks * self.zeros_per_row() + group % blocks;
        self.zeros.map_or(0, |zeros| self.nibble(&zeros.bytes, place))
    }
}

/// The engine's blocks have the first 16 codes in the low halves of their bytes.
fn push_low_bits(bytes: &mut Vec<u8>, codes: &[u8; BLOCK]) {
    let (first, second) = codes.split_at(BLOCK / 2);
    bytes.extend(first.iter().zip(second).map(|(low, high)| low & 15 | high << 4));
}
