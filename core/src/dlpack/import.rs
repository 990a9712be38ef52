//! Makes a tensor on another library's memory.

use std::slice;

use heapwise_backend::{Layout, MAX_RANK};

use heapwise_graph::check;

use super::abi::Description;
use super::{CODES, ManagedTensor, address_space};
use crate::memory::{Foreign, Storage, Writers};
use crate::runtime::OpContext;
use crate::tensor::Data;
use crate::{DType, Device, Residency, Result, Tensor};
use heapwise_compiler::BUFFER_ALIGNMENT;

/// `kDLCPU`, and `kDLCUDAHost`, which is the CPU's memory too.
const HOST_TYPES: [i32; 2] = [1, 3];

/// `kDLCUDA`.
const CUDA: i32 = 2;
/// `kDLCUDAManaged`, which every CUDA device can read.
const CUDA_MANAGED: i32 = 13;

/// The most elements from a tensor's first to its last.
const MAX_SPAN: i128 = 1 << 48;

impl Tensor {
    /// A tensor on the producer's memory, which must be `device`'s, or on CUDA managed memory.
    /// There the producer's work must be ordered before [`Device::dlpack_stream`].
    ///
    /// heapwise never writes to that memory. It makes a copy only if a stride is negative.
    pub fn from_dlpack(device: &Device, managed: ManagedTensor) -> Result<Self> {
        let context = OpContext::on("from_dlpack", device);
        let (given, _) = managed.contents().ok_or_else(|| context.invalid("it is not DLPack 1"))?;
        let (own, [kind, index]) = (address_space(&context)?.device, given.device);
        let is_host = [own.0, kind].iter().all(|kind| HOST_TYPES.contains(kind));
        context.require(
            own == (kind, index) || is_host || (own.0, kind) == (CUDA, CUDA_MANAGED),
            format_args!("it is on DLPack device {:?}, and this is {own:?}", (kind, index)),
        )?;
        let dtype = dtype_of(&context, &given)?;
        let (mut layout, backwards) = layout_of(&context, &given)?;
        if layout.is_empty() {
            return Self::zeros(device, dtype, &layout.shape);
        }
        let before = backwards.iter().map(|&axis| (layout.shape[axis] - 1) * layout.strides[axis]);
        let first = (given.data.expose_provenance() as u64).wrapping_add(given.byte_offset);
        let first = first.wrapping_sub(dtype.bytes(before.sum()));
        context.require(
            first != 0 && first.is_multiple_of(dtype.size() as u64),
            "its address is null, or no multiple of an element's size; copy it first",
        )?;

        // Kernels take a buffer to start and end at a multiple of the alignment. Such a block never
        // leaves the page of the elements in it.
        let start = first - first % BUFFER_ALIGNMENT;
        layout.offset = (first - start) as usize / dtype.size();
        let flat = [layout.offset + layout.span()];
        let sharding = device.sharding(device.limits(), Residency::Device, dtype, &flat);
        let sharding = sharding.map_err(|fault| context.failed(fault))?;
        let import = |shard| {
            let address = start + dtype.bytes(shard * sharding.shard_len);
            // SAFETY: `managed` keeps the elements alive, and nothing is written around them.
            unsafe { device.0.backend.import(&address, sharding.buffer_bytes(shard)) }
        };
        let buffers = (0..sharding.count()).map(import).collect::<Result<_, _>>();
        let foreign = Foreign {
            buffers: buffers.map_err(|error| context.refused(error))?,
            writers: if managed.is_read_only() { Writers::Nobody } else { Writers::OtherLibraries },
            owner: Some(Box::new(managed)),
            device: device.clone(),
        };
        let data = Data::Stored(Storage::foreign(sharding, foreign));
        let tensor = Self { layout, ..Self::dense(device, &flat, data) };
        backwards.into_iter().try_fold(tensor, |tensor, axis| tensor.flip(axis as isize))
    }
}

fn dtype_of(
    context: &OpContext<'_>,
    &Description { code, bits, lanes, .. }: &Description,
) -> Result<DType> {
    let fits =
        |&&(dtype, own): &&(DType, u8)| (own, 8 * dtype.size(), 1) == (code, bits.into(), lanes);
    let kind = ["int", "uint", "float", "handle", "bfloat", "complex"].get(usize::from(code));
    CODES.iter().find(fits).map(|&(dtype, _)| dtype).ok_or_else(|| {
        let name =
            kind.map_or(format!("type {code} in {bits} bits"), |kind| format!("{kind}{bits}"));
        context.invalid(format_args!("there is no dtype for {lanes} × {name}; convert it first"))
    })
}

/// The layout with the sizes of the strides, and the axes whose strides are negative.
fn layout_of(context: &OpContext<'_>, given: &Description) -> Result<(Layout, Vec<usize>)> {
    let rank = usize::try_from(given.rank).unwrap_or(usize::MAX);
    context.require(
        rank <= MAX_RANK,
        format_args!("it has {} axes, not 0 to {MAX_RANK}", given.rank),
    )?;
    // SAFETY: a valid tensor has one number for each axis behind a pointer that is not null.
    let numbers =
        |at: *const i64| (!at.is_null()).then(|| unsafe { slice::from_raw_parts(at, rank) });
    let lengths = numbers(given.shape).unwrap_or_default().iter();
    let shape = Vec::from_iter(lengths.filter_map(|&length| usize::try_from(length).ok()));
    context.require(shape.len() == rank, "a length is missing or negative")?;
    context.check(check::shape(&shape))?;
    let (mut layout, mut backwards, mut span) = (Layout::dense(&shape), Vec::new(), 0);
    for (axis, &stride) in numbers(given.strides).unwrap_or_default().iter().enumerate() {
        if shape[axis] > 1 {
            layout.strides[axis] = stride.unsigned_abs() as usize;
            span += i128::from(stride).abs() * shape[axis] as i128;
            backwards.extend((stride < 0).then_some(axis));
        }
    }
    context.require(span <= MAX_SPAN, "its strides reach past any memory")?;
    Ok((layout, backwards))
}
