//! Holds the oracle to PyTorch and NumPy, through the fixture that `scripts/fixture.py` makes.
//!
//! The fixture has `case/role/index` tensors: the inputs, state and outputs of a case's formula.

use std::collections::BTreeSet;

use heapwise_core::DType;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::Tier;
use crate::case::{Case, Check};
use crate::oracle::{Array, Estimate, Number};

const FIXTURE: &[u8] = include_bytes!("../data/oracle.safetensors");

/// Neither library has our generator. `oracle/create.rs` tests these by its published answers.
const RANDOM_OPS: [&str; 3] = ["random_integers", "random_normal", "random_uniform"];

/// These are the plain ops on decoded blocks, and a promise holds the decoding to gguf's.
const QUANTIZED_OPS: [&str; 3] =
    ["embedding_quantized", "grouped_linear_quantized", "linear_quantized"];

/// Some settings, such as a scale, are f32 here and f64 there.
const TOLERANCE: f64 = 1e-6;

fn array(view: &TensorView) -> Array {
    fn decode<const N: usize>(view: &TensorView, number: fn([u8; N]) -> Number) -> Vec<Number> {
        view.data().as_chunks().0.iter().copied().map(number).collect()
    }
    fn real(value: f64) -> Number {
        Number::Real(Estimate::exact(value))
    }
    let (dtype, elements) = match view.dtype() {
        Dtype::F64 => (DType::F32, decode(view, |bytes| real(f64::from_le_bytes(bytes)))),
        Dtype::F32 => (DType::F32, decode(view, |bytes| real(f32::from_le_bytes(bytes).into()))),
        Dtype::F16 => {
            (DType::F16, decode(view, |bytes| real(half::f16::from_le_bytes(bytes).into())))
        }
        Dtype::I64 => {
            (DType::I64, decode(view, |bytes| Number::Integer(i64::from_le_bytes(bytes))))
        }
        Dtype::I32 => {
            (DType::I32, decode(view, |bytes| Number::Integer(i32::from_le_bytes(bytes).into())))
        }
        Dtype::U8 => (DType::U8, decode(view, |[byte]| Number::Integer(byte.into()))),
        Dtype::BOOL => (DType::Bool, decode(view, |[byte]| Number::Integer(byte.into()))),
        other => panic!("the fixture holds {other}"),
    };
    Array::new(dtype, view.shape(), elements)
}

fn agree(ours: Number, theirs: Number) -> bool {
    let Number::Real(Estimate { value: theirs, .. }) = theirs else {
        return ours.integer() == theirs.integer();
    };
    let ours = ours.real().value;
    let is_close = (ours - theirs).abs() <= TOLERANCE * theirs.abs() + 1e-14 && theirs.is_finite();
    // The fixture is in f64, and the oracle overflows where f32 does.
    let overflows = ours.is_infinite() && ours as f32 == theirs as f32;
    is_close || overflows || ours == theirs || (ours.is_nan() && theirs.is_nan())
}

#[test]
fn the_oracle_agrees_with_pytorch_and_numpy_on_every_op() {
    let (fixture, cases) = (SafeTensors::deserialize(FIXTURE).unwrap(), Case::list(Tier::Full));
    let mut unchecked = BTreeSet::from_iter(cases.iter().filter_map(|case| case.op));
    let mut faults = Vec::new();
    for name in BTreeSet::from_iter(fixture.names().iter().filter_map(|key| key.split('/').next()))
    {
        let mut plain = cases.iter().filter(|case| !case.is_worst());
        let case = plain.find(|case| case.name.contains(&format!("{name}::")));
        let Some(Case { op: Some(op), check: Check::Experiment(experiment), .. }) = case else {
            panic!("no case of one op is named {name}");
        };
        let [inputs, mut state, expected] = ["input", "state", "output"].map(|role| {
            let views =
                (0..).map_while(|index| fixture.tensor(&format!("{name}/{role}/{index}")).ok());
            Vec::from_iter(views.map(|view| array(&view)))
        });
        let mut outputs = (experiment.pose)().solve(&inputs, &mut state);
        outputs.extend(state);
        assert_eq!(outputs.len(), expected.len(), "the outputs of {name}");
        for (ours, theirs) in outputs.iter().zip(&expected) {
            assert_eq!((ours.dtype(), ours.shape()), (theirs.dtype(), theirs.shape()), "{name}");
            let mut pairs = ours.elements.iter().zip(&theirs.elements).enumerate();
            let wrong = pairs.find(|&(_, (&ours, &theirs))| !agree(ours, theirs));
            faults.extend(wrong.map(|wrong| format!("{name}: {wrong:?}")));
        }
        unchecked.remove(op);
    }
    assert!(faults.is_empty(), "{faults:#?}");
    let excused = [&QUANTIZED_OPS[..], &RANDOM_OPS].concat();
    assert_eq!(Vec::from_iter(unchecked), excused, "the ops that the fixture lacks");
}
