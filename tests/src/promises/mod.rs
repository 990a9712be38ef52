//! What the engine promises beyond the numbers of each op.
//!
//! These cases run on a device with no guard, since most are about work that is still in flight.

/// Lists the functions of a module as its cases, under their own names.
macro_rules! promises {
    ($($function:ident),* $(,)?) => {
        pub const ALL: &[crate::promises::Promise] = &[$((stringify!($function), $function)),*];
    };
}

mod accuracy;
mod arithmetic;
mod control;
mod errors;
mod eviction;
pub(crate) mod expert_cache;
mod faults;
mod gradients;
mod indices;
mod kernel;
mod keys;
mod kinks;
mod known;
mod lengths;
mod memory;
mod packed_cache;
mod placement;
mod profile;
mod programs;
mod quantized;
mod refusals;
mod repeats;
mod rewrites;
mod sampling;
mod syntax;
mod threads;
mod tiles;
mod training;
mod transfers;
mod values;
mod watchdog;

use heapwise_core::{DType, Device, Element, Error, Tensor};

use crate::Tier;
use crate::case::{Case, Check, Outcome};
use crate::lab::Lab;

const MIB: u64 = 1 << 20;

type Promise = (&'static str, fn(&Lab) -> Outcome);

pub fn cases() -> Vec<Case> {
    let topics = [
        ("transfers", transfers::ALL),
        ("threads", threads::ALL),
        ("memory", memory::ALL),
        ("placement", placement::ALL),
        ("eviction", eviction::ALL),
        ("expert_cache", expert_cache::ALL),
        ("programs", programs::ALL),
        ("lengths", lengths::ALL),
        ("control", control::ALL),
        ("gradients", gradients::ALL),
        ("kinks", kinks::ALL),
        ("training", training::ALL),
        ("keys", keys::ALL),
        ("profile", profile::ALL),
        ("values", values::ALL),
        ("syntax", syntax::ALL),
        ("known", known::ALL),
        ("accuracy", accuracy::ALL),
        ("arithmetic", arithmetic::ALL),
        ("sampling", sampling::ALL),
        ("errors", errors::ALL),
        ("refusals", refusals::ALL),
        ("faults", faults::ALL),
        ("watchdog", watchdog::ALL),
        ("indices", indices::ALL),
        ("repeats", repeats::ALL),
        ("rewrites", rewrites::ALL),
        ("tiles", tiles::ALL),
        ("quantized", quantized::ALL),
        ("packed_cache", packed_cache::ALL),
        ("kernel::source", kernel::source::ALL),
        ("kernel::grid", kernel::grid::ALL),
        ("kernel::op", kernel::ops::ALL),
        ("kernel::refuses", kernel::errors::ALL),
        ("kernel::worst", kernel::worst::ALL),
    ];
    let quick = topics.into_iter().map(|(topic, promises)| (topic, promises, Tier::Quick));
    let large = [("known", known::LARGE), ("watchdog", watchdog::LARGE), ("tiles", tiles::LARGE)];
    let full = large.map(|(topic, promises)| (topic, promises, Tier::Full));
    let cases = quick.chain(full).flat_map(|(topic, promises, tier)| {
        promises.iter().map(move |&(name, promise)| Case {
            name: format!("promise::{topic}::{name}"),
            op: None,
            tier,
            check: Check::Promise(promise),
        })
    });
    cases.collect()
}

fn vector<T: Element>(device: &Device, elements: &[T]) -> Result<Tensor, Error> {
    Tensor::from_slice(device, elements, &[elements.len()])
}

/// An f32 `[rows, 1024]` in which each row is filled with its number modulo 251.
fn numbered_rows(device: &Device, rows: usize) -> Result<Tensor, Error> {
    Tensor::from_pieces(device, &[rows, 1024], |first, piece: &mut [f32]| {
        (first..).zip(piece).for_each(|(index, value)| *value = (index / 1024 % 251) as f32);
    })
}

/// Like `assert_eq!`, but names only the first difference, since the slices may be long.
#[track_caller]
fn assert_same<T: PartialEq + std::fmt::Debug>(actual: &[T], expected: &[T]) {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    if actual != expected {
        let i = actual.iter().zip(expected).take_while(|(a, b)| a == b).count();
        panic!(
            "at {i} of {}: got {:?}, expected exactly {:?}",
            actual.len(),
            actual[i],
            expected[i]
        );
    }
}

/// Asserts that floats are those of f32 arithmetic, but for some roundings.
fn assert_close(what: &str, actual: &Tensor, expected: &[f32]) -> Outcome {
    let actual = actual.astype(DType::F32)?.to_vec::<f32>()?;
    let size =
        expected.iter().filter(|own| own.is_finite()).fold(0f32, |size, own| size.max(own.abs()));
    let is_close = |(a, b): (&f32, &f32)| a == b || (a - b).abs() <= 2e-5 * size;
    let is_right = actual.len() == expected.len() && actual.iter().zip(expected).all(is_close);
    if is_right {
        Ok(())
    } else {
        Err(format!("{what}: got {actual:?}, expected {expected:?}").into())
    }
}

/// Asserts that a call is refused, with an error that says each of `words`.
#[track_caller]
fn assert_invalid<T>(outcome: Result<T, Error>, words: &[&str]) {
    let Err(error) = outcome else { panic!("it was not refused with {words:?}") };
    assert!(matches!(error, Error::InvalidArgument { .. }), "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error} lacks {words:?}");
}

/// Queues enough work that the device is still busy when the host's next calls arrive, and gives
/// its result: an f32 1 of shape `[1]`.
fn slow_one(device: &Device) -> Result<Tensor, Error> {
    let average = Tensor::full(device, DType::F32, &[128, 128], 1.0 / 128.0)?;
    let mut ones = Tensor::full(device, DType::F32, &[128, 128], 1.0)?;
    for _ in 0..8 {
        ones = ones.matmul(&average)?;
    }
    ones.narrow(0, 127, 1)?.narrow(1, 127, 1)?.reshape(&[1])
}
