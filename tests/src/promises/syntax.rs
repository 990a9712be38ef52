//! Operators, slices and printing mean what they do in Rust and NumPy.

use heapwise_core::DType::{BF16, F16, F32, I32, I64};
use heapwise_core::{Slice, Tensor, compile};

use super::errors::refused;
use super::vector;
use crate::case::Outcome;
use crate::lab::Lab;

promises![
    operators_take_numbers_on_either_side,
    an_error_passes_through_later_operators,
    a_number_is_compared_in_the_dtype_of_its_tensor,
    a_choice_between_numbers_takes_their_kind,
    ranges_and_indices_are_slices,
    an_assignment_is_in_place_unless_it_is_shared,
    integers_and_bools_print_as_in_numpy,
    floats_print_as_in_numpy,
    a_large_tensor_prints_its_ends,
];

fn operators_take_numbers_on_either_side(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = vector(&device, &[1f32, 2.0, 4.0])?;
    assert_eq!(((10 - &x)? + 2.0 * &x / &x)?.to_vec::<f32>()?, [11.0, 10.0, 8.0]);
    assert_eq!((8.0 / &x - (-&x)?)?.to_vec::<f32>()?, [9.0, 6.0, 6.0]);
    assert_eq!(((x.clone() / 2 + &x)? - &x * &x)?.to_vec::<f32>()?, [0.5, -1.0, -10.0]);
    let n = vector(&device, &[-7, 6, 12])?;
    assert_eq!((&n % 4)?.to_vec::<i32>()?, [-7 % 4, 2, 0]);
    assert_eq!((((&n << 2)? | 1)? ^ (&n >> 1)?)?.to_vec::<i32>()?, [-27 ^ -4, 25 ^ 3, 49 ^ 6]);
    assert_eq!((n.greater(0)? & !n.equal(6)?)?.to_vec::<bool>()?, [false, false, true]);
    Ok(())
}

fn an_error_passes_through_later_operators(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let (x, y) = (vector(&device, &[1, 2])?, vector(&device, &[1, 2, 3])?);
    refused(&x * &y + &x, &["multiply", "[2]", "[3]"]);
    refused(&x - 0.5 * &x, &["multiply", "i32", "0.5"]);
    Ok(())
}

fn a_number_is_compared_in_the_dtype_of_its_tensor(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    for dtype in [F32, F16, BF16] {
        let tenth = Tensor::full(&device, dtype, &[1], 0.1)?;
        assert_eq!(tenth.equal(0.1)?.to_vec::<bool>()?, [true], "{dtype}");
    }
    Ok(())
}

fn a_choice_between_numbers_takes_their_kind(lab: &Lab) -> Outcome {
    let truths = vector(&lab.device()?, &[true, false])?;
    assert_eq!(truths.r#where(3, -1)?.to_vec::<i64>()?, [3, -1]);
    assert_eq!(truths.r#where(0, f32::NEG_INFINITY)?.to_vec::<f32>()?, [0.0, f32::NEG_INFINITY]);
    Ok(())
}

fn ranges_and_indices_are_slices(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = Tensor::arange(&device, I32, 0, 12, 1)?.reshape(&[3, 4])?;
    let queued = device.counters().kernels;
    let views = [x.slice((1.., Slice::step(3)))?, x.slice(-1)?, x.slice((..2usize, 1..3))?];
    assert_eq!(device.counters().kernels, queued);
    assert_eq!(views[0].to_vec::<i32>()?, [4, 7, 8, 11]);
    assert_eq!((views[1].shape(), views[1].to_vec::<i32>()?), (&[4][..], vec![8, 9, 10, 11]));
    assert_eq!(views[2].to_vec::<i32>()?, [1, 2, 5, 6]);
    let extreme = Slice::new(Some(isize::MAX), Some(isize::MIN), isize::MIN);
    assert_eq!(x.slice((extreme, ..usize::MAX))?.to_vec::<i32>()?, [8, 9, 10, 11]);
    Ok(())
}

fn an_assignment_is_in_place_unless_it_is_shared(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let mut x = vector(&device, &[1, 2, 3, 4])?;
    let (held, queued) = (device.memory().device.held(), device.counters().kernels);
    x.assign(..2, 0)?;
    assert_eq!((device.memory().device.held(), device.counters().kernels), (held, queued + 1));
    let front = x.slice(..3)?;
    x.assign(1.., &front)?;
    assert_eq!((x.to_vec::<i32>()?, front.to_vec::<i32>()?), (vec![0, 0, 0, 3], vec![0, 0, 3]));

    let mut state = [x];
    let mut program = compile(&[], &state, |_, state| {
        let before = (&state[0] * 2)?;
        let next = (state[0].slice(-1)? + 1)?;
        state[0].assign(-1, next)?;
        Ok(vec![(before + &state[0])?])
    })?;
    program.run(&[], &mut state)?;
    assert_eq!(program.run(&[], &mut state)?[0].to_vec::<i32>()?, [0, 0, 0, 13]);
    Ok(())
}

fn integers_and_bools_print_as_in_numpy(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let x = Tensor::arange(&device, I64, -3, 13, 2)?.reshape(&[2, 2, 2])?;
    assert_eq!(x.to_string(), "[[[-3 -1]\n  [ 1  3]]\n\n [[ 5  7]\n  [ 9 11]]]");
    assert_eq!(x.slice(0)?.less(0)?.to_string(), "[[ True  True]\n [False False]]");
    assert_eq!(x.slice((1, 1, 1))?.to_string(), "11");
    assert_eq!(x.slice(2..)?.to_string(), "[]");
    assert_eq!(
        Tensor::arange(&device, I32, 0, 26, 1)?.to_string(),
        "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n 24 25]"
    );
    Ok(())
}

fn floats_print_as_in_numpy(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    let floats = |values: &[f32]| vector(&device, values);
    assert_eq!(floats(&[1.0, -2.5, 0.125])?.to_string(), "[ 1.    -2.5    0.125]");
    assert_eq!(floats(&[100.0, 0.0])?.to_string(), "[100.   0.]");
    assert_eq!(floats(&[0.5, f32::NAN, f32::NEG_INFINITY])?.to_string(), "[ 0.5  nan -inf]");
    assert_eq!(floats(&[1e-5, 1.5, 0.0])?.to_string(), "[1.0e-05 1.5e+00 0.0e+00]");
    let thirds = floats(&[1.0 / 3.0, 20.0 / 3.0])?;
    assert_eq!(thirds.to_string(), "[0.33333334 6.6666665 ]");
    assert_eq!(thirds.astype(F16)?.to_string(), "[0.3333 6.668 ]");
    assert_eq!(format!("{thirds:.2}"), "[0.33 6.67]");
    assert_eq!(floats(&[2.0])?.slice(0)?.to_string(), "2.0");
    assert_eq!(floats(&[1e20])?.slice(0)?.to_string(), "1e+20");
    Ok(())
}

fn a_large_tensor_prints_its_ends(lab: &Lab) -> Outcome {
    let x = Tensor::arange(&lab.device()?, I32, 0, 2000, 1)?;
    assert_eq!(x.to_string(), "[   0    1    2 ... 1997 1998 1999]");
    let rows =
        "[[   0    1]\n [   2    3]\n [   4    5]\n ...\n [1994 1995]\n [1996 1997]\n [1998 1999]]";
    assert_eq!(x.reshape(&[1000, 2])?.to_string(), rows);
    Ok(())
}
