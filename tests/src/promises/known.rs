//! Inputs on which engines are known to go wrong, with answers that are written out, not computed.

use heapwise_core::DType::{BF16, F16, F32};
use heapwise_core::{
    DType, Device, DeviceOptions, Error, KernelSet, Tensor, bf16, compile, f16, nn,
};

use super::errors::refused;
use super::{Promise, assert_same, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    more_work_than_one_dispatch,
    more_inputs_than_bindings,
    one_buffer_as_several_operands,
    norms_whose_squares_pass_f16,
    sums_of_16_bit_floats,
    powers_of_negative_numbers_and_zero,
    a_query_that_sees_no_key,
    the_first_greatest_and_the_first_nan,
    extremes_that_are_not_zero,
    bf16_rounds_to_even,
    division_of_negative_integers,
    all_64_bits_of_an_i64,
    empty_operands,
    distinct_elements_with_zeros_and_nans,
    batches_that_broadcast,
    a_view_at_an_unaligned_byte,
    a_transposed_view,
    results_that_span_subgroups,
];

pub const LARGE: &[Promise] =
    &[("more_elements_than_an_i32_counts", more_elements_than_an_i32_counts)];

/// The device as it is, and with no optional feature such as 16-bit or 64-bit arithmetic.
fn with_and_without_features(lab: &Lab) -> Outcome<[Device; 2]> {
    let portable = |options: &mut DeviceOptions| options.kernels = KernelSet::Portable;
    Ok([lab.device()?, lab.device_with(portable)?])
}

fn counting(device: &Device, shape: &[usize]) -> Result<Tensor, Error> {
    Tensor::arange(device, F32, 0, shape.iter().product::<usize>() as i64, 1)?.reshape(shape)
}

/// Compares the elements as f32, in which NaN equals NaN.
#[track_caller]
fn holds(tensor: Result<Tensor, Error>, expected: &[f32]) {
    let actual = tensor.and_then(|tensor| tensor.astype(F32)?.to_vec::<f32>()).expect("a result");
    let comparable =
        |values: &[f32]| Vec::from_iter(values.iter().map(|&x| (!x.is_nan()).then_some(x)));
    assert_same(&comparable(&actual), &comparable(expected));
}

fn more_work_than_one_dispatch(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let ones = |shape: &[usize]| Tensor::ones(&device, F32, shape);
    assert_same(&(ones(&[16_777_217])? + 1)?.to_vec::<f32>()?, &vec![2.0; 16_777_217]);
    holds(nn::softmax(&Tensor::zeros(&device, F32, &[70_000, 4])?, -1), &vec![0.25; 280_000]);
    holds(ones(&[70_000, 1, 2])?.matmul(&ones(&[70_000, 2, 1])?), &vec![2.0; 70_000]);
    Ok(())
}

/// It takes 4 GiB, of which the host lends what the device lacks.
fn more_elements_than_an_i32_counts(lab: &Lab) -> Outcome {
    const WIDTH: usize = 32_768;
    let device = lab.device()?;
    let table = Tensor::from_pieces(
        &device.with_overflow(1 << 30),
        &[65_537, WIDTH],
        |first, mut piece| {
            let mut next = first;
            while !piece.is_empty() {
                let (row, rest) = piece.split_at_mut(piece.len().min(WIDTH - next % WIDTH));
                row.fill(f16::from_f32((next / WIDTH % 251) as f32));
                (next, piece) = (next + row.len(), rest);
            }
        },
    )?;
    let (mut state, ids) = ([table], vector(&device, &[0, 65_535, 65_536])?);
    let rows = |values: [f32; 3]| values.map(|value| vec![value; WIDTH]).concat();
    holds(state[0].take(&ids, 0), &rows([0.0, 24.0, 25.0]));
    let mut add_one = compile(&[], &state, |_, state| {
        state[0] = (&state[0] + 1)?;
        Ok(vec![])
    })?;
    add_one.run(&[], &mut state)?;
    holds(state[0].take(&ids, 0), &rows([1.0, 25.0, 26.0]));
    holds(state[0].slice((-1, -2..)), &[26.0, 26.0]);
    holds(state[0].max(.., false), &[251.0]);
    holds(state[0].min(1, false)?.slice(-2..), &[25.0, 26.0]);
    Ok(())
}

fn more_inputs_than_bindings(lab: &Lab) -> Outcome {
    let numbers = Vec::from_iter((0..40u8).map(f32::from));
    for device in with_and_without_features(lab)? {
        let parts = numbers.iter().map(|&number| Tensor::full(&device, F32, &[2, 1], number));
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        let joined = Tensor::concat(&parts, 1)?;
        assert_eq!(joined.shape(), [2, 40]);
        holds(Ok(joined), &numbers.repeat(2));
        holds(Tensor::stack(&parts, -1), &numbers.repeat(2));
    }
    Ok(())
}

fn one_buffer_as_several_operands(lab: &Lab) -> Outcome {
    let x = vector(&lab.device()?, &[1f32, 2.0, 3.0, 4.0])?;
    holds(Tensor::concat(&[&x, &x], 0), &[1.0, 2.0, 3.0, 4.0, 1.0, 2.0, 3.0, 4.0]);
    holds(&x * &x, &[1.0, 4.0, 9.0, 16.0]);
    holds(x.slice(0..3)? + x.slice(1..4)?, &[3.0, 5.0, 7.0]);
    holds(x.matmul(&x), &[30.0]);
    let ids = vector(x.device(), &[1, 2, 3, 3])?;
    holds(ids.scatter_add(&ids, &ids, 0), &[1.0, 3.0, 5.0, 9.0]);
    holds(Ok(x), &[1.0, 2.0, 3.0, 4.0]);
    Ok(())
}

fn norms_whose_squares_pass_f16(lab: &Lab) -> Outcome {
    let (device, signs) = (lab.device()?, [1.0, -1.0].repeat(2048));
    let x = (Tensor::from_slice(&device, &signs, &[1, 4096])? * 10_000)?.astype(F16)?;
    let (weight, bias) =
        (Tensor::ones(&device, F16, &[4096])?, Tensor::zeros(&device, F16, &[4096])?);
    holds(nn::rms_norm(&x, &weight, 1e-5), &signs);
    holds(nn::layer_norm(&x, Some(&weight), Some(&bias), 1e-5), &signs);
    holds(nn::group_norm(&x, 2, None, None, 1e-5), &signs);
    holds(x.std(.., 0.0, false), &[10_000.0]);
    Ok(())
}

fn sums_of_16_bit_floats(lab: &Lab) -> Outcome {
    for device in with_and_without_features(lab)? {
        let full = |dtype, length, value| Tensor::full(&device, dtype, &[length], value);
        holds(full(F16, 5000, 1)?.sum(0, false), &[5000.0]);
        holds(full(BF16, 1024, 1)?.sum(0, false), &[1024.0]);
        holds(full(BF16, 1024, 1)?.cumulative_sum(0)?.slice(-1), &[1024.0]);
        holds(full(F16, 4096, 100)?.mean(0, false), &[100.0]);
        holds(nn::softmax(&full(F16, 4096, 0)?, 0), &[1.0 / 4096.0; 4096]);
    }
    Ok(())
}

fn powers_of_negative_numbers_and_zero(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let bases = vector(&device, &[-2f32, -2.0, -2.0, 0.0, -8.0])?;
    holds(
        bases.pow(vector(&device, &[2f32, 3.0, 0.0, 0.0, 0.5])?),
        &[4.0, -8.0, 1.0, 1.0, f32::NAN],
    );
    Ok(())
}

fn a_query_that_sees_no_key(lab: &Lab) -> Outcome {
    let (device, hidden) = (lab.device()?, f32::NEG_INFINITY);
    let zeros = Tensor::zeros(&device, F32, &[1, 2, 1, 2])?;
    let values = (counting(&device, &[1, 2, 1, 2]) + Tensor::ones(&device, F32, &[])?)?;
    for mask in [vector(&device, &[false, true])?, vector(&device, &[hidden, 0.0])?] {
        let mask = nn::Mask::Tensor(&mask.expand_dims(1)?);
        holds(nn::attention(&zeros, &zeros, &values, mask, 1.0), &[0.0, 0.0, 2.0, 3.0]);
    }
    // The lowest float is finite, so it hides a key only beside a higher one.
    let lowest = Tensor::from_slice(&device, &[f32::MIN, f32::MIN, f32::MIN, 0.0], &[2, 2])?;
    let mixed = nn::attention(&zeros, &zeros, &values, nn::Mask::Tensor(&lowest), 1.0);
    holds(mixed, &[2.0, 3.0, 3.0, 4.0]);
    holds(nn::softmax(&vector(&device, &[hidden, 0.0, 0.0])?, 0), &[0.0, 0.5, 0.5]);
    holds(nn::softmax(&vector(&device, &[-20_000f32; 2])?, 0), &[0.5, 0.5]);
    Ok(())
}

fn the_first_greatest_and_the_first_nan(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut peaks = Tensor::zeros(&device, F32, &[5000])?;
    [4100, 300].into_iter().try_for_each(|index| peaks.assign(index, 7))?;
    holds(peaks.argmax(0, false), &[300.0]);
    holds(peaks.top_k(2, 0).map(|(_, indices)| indices), &[300.0, 4100.0]);
    let spoilt = vector(&device, &[2.0, f32::NAN, 9.0, f32::NAN])?;
    holds(spoilt.argmax(0, false), &[1.0]);
    holds(spoilt.argmin(0, false), &[1.0]);
    holds(spoilt.max(0, false), &[f32::NAN]);
    Ok(())
}

fn extremes_that_are_not_zero(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    holds(vector(&device, &[-7, -3, -9])?.max(0, false), &[-3.0]);
    let least = vector(&device, &[u32::MAX, 4_000_000_001])?.min(0, false)?;
    assert_eq!(least.to_vec::<u32>()?, [4_000_000_001]);
    let lowest = vector(&device, &[f32::NEG_INFINITY; 2])?;
    holds(lowest.max(0, false), &[f32::NEG_INFINITY]);
    holds(lowest.argmax(0, false), &[0.0]);
    Ok(())
}

fn bf16_rounds_to_even(lab: &Lab) -> Outcome {
    let words = [0x3f80_8000, 0x3f81_8000, 0x3f80_8001, 0x7f7f_ffff, 0x7f80_0001];
    for device in with_and_without_features(lab)? {
        let rounded =
            vector(&device, &words.map(f32::from_bits))?.astype(BF16)?.to_vec::<bf16>()?;
        assert_eq!(rounded[..4], [0x3f80, 0x3f82, 0x3f81, 0x7f80].map(bf16::from_bits));
        assert!(rounded[4].is_nan());
    }
    Ok(())
}

fn division_of_negative_integers(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    for dtype in [DType::I32, DType::I64, DType::I8, F32] {
        let a = vector(&device, &[-7, 7, -7, -1])?.astype(dtype)?;
        let b = vector(&device, &[3, -3, -3, 5])?.astype(dtype)?;
        holds(a.trunc_divide(&b), &[-2.0, -2.0, 2.0, 0.0]);
        holds(a.fmod(&b), &[-1.0, 1.0, -1.0, -1.0]);
        holds(a.floor_divide(&b), &[-3.0, -3.0, 2.0, -1.0]);
        holds(a.remainder(&b), &[2.0, -2.0, -1.0, 4.0]);
    }
    Ok(())
}

fn all_64_bits_of_an_i64(lab: &Lab) -> Outcome {
    for device in with_and_without_features(lab)? {
        let x = vector(&device, &[4_294_967_295i64, -1, 9_007_199_254_740_992])?;
        assert_eq!((&x + 1)?.to_vec::<i64>()?, [4_294_967_296, 0, 9_007_199_254_740_993]);
        assert_eq!(x.sum(0, false)?.to_vec::<i64>()?, [9_007_203_549_708_286]);
        let range = Tensor::arange(&device, DType::I64, i64::MAX, i64::MIN, i64::MIN)?;
        assert_eq!(range.to_vec::<i64>()?, [i64::MAX, -1]);
    }
    Ok(())
}

fn distinct_elements_with_zeros_and_nans(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = vector(&device, &[2.0, f32::NAN, 0.0, -1.0, 2.0, -0.0, f32::NAN, 2.0])?;
    let found = x.reshape(&[2, 4])?.unique()?;
    assert_eq!(found.values.narrow(0, 0, 3)?.to_vec::<f32>()?, [-1.0, 0.0, 2.0]);
    assert_eq!(found.indices.to_vec::<i64>()?, [3, 2, 0, 1, 6]);
    assert_eq!(found.inverse_indices.to_vec::<i64>()?, [2, 3, 1, 0, 2, 1, 4, 2]);
    assert_eq!(found.counts.to_vec::<i64>()?, [1, 2, 3, 1, 1]);
    assert_eq!(x.narrow(0, 0, 0)?.unique()?.counts.shape(), [0]);
    Ok(())
}

fn empty_operands(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let of = |shape: &[usize]| counting(&device, shape);
    holds(Tensor::concat(&[of(&[2, 3])?, of(&[2, 0])?], 1), &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    assert_eq!((of(&[0])? * of(&[1])?)?.shape(), [0]);
    holds(of(&[0])?.sum(0, false), &[0.0]);
    holds(of(&[0])?.prod(0, false), &[1.0]);
    holds(of(&[0])?.all(0, false), &[1.0]);
    let product = of(&[2, 0])?.matmul(&of(&[0, 3])?)?;
    assert_eq!(product.shape(), [2, 3]);
    holds(Ok(product), &[0.0; 6]);
    refused(of(&[2, 0])?.matmul(&of(&[5, 3])?), &["[2, 0]", "[5, 3]"]);
    Ok(())
}

fn batches_that_broadcast(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    for right in [&[1, 3, 2, 1][..], &[3, 2, 1]] {
        let product = counting(&device, &[2, 1, 1, 2])?.matmul(&counting(&device, right)?)?;
        assert_eq!(product.shape(), [2, 3, 1, 1]);
        holds(Ok(product), &[1.0, 3.0, 5.0, 3.0, 13.0, 23.0]);
    }
    Ok(())
}

fn a_view_at_an_unaligned_byte(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let last = counting(&device, &[1, 5, 3])?.slice((.., -1))?;
    holds(&last + 1, &[13.0, 14.0, 15.0]);
    holds(last.sum(.., false), &[39.0]);
    holds(last.matmul(&Tensor::from_slice(&device, &[1f32, 2.0, 3.0], &[3, 1])?), &[80.0]);
    Ok(())
}

fn a_transposed_view(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let turned = counting(&device, &[2, 3])?.transpose(0, 1)?;
    holds(turned.reshape(&[6]), &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    holds(turned.sum(1, false), &[3.0, 5.0, 7.0]);
    holds(
        turned.matmul(&Tensor::from_slice(&device, &[1f32, 10.0], &[2, 1])?),
        &[30.0, 41.0, 52.0],
    );
    Ok(())
}

fn results_that_span_subgroups(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    holds(counting(&device, &[1000])?.sum(0, false), &[499_500.0]);
    holds(counting(&device, &[1000])?.argmax(0, false), &[999.0]);
    for dtype in [F32, F16] {
        let ones = |shape: &[usize]| Tensor::ones(&device, dtype, shape);
        holds(ones(&[33, 65])?.matmul(&ones(&[65, 17])?), &[65.0; 33 * 17]);
    }
    Ok(())
}
