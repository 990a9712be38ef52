//! Random numbers. Each element is a function of a key and its own index, so the backend, the
//! shards and the threads change nothing. A key is a u32 `[2]`, or else an op's first two numbers.

use std::f32::consts::TAU;

use heapwise_backend::Scalar::{F32, I64, U32};
use heapwise_backend::{DType, Layout, UnaryOp, Uniform, View};

use crate::autodiff::Backward;
use crate::check::{self, Checked, DTypeClass};
use crate::expr::{ExprBuilder, ExprRef, map, threefry};
use crate::steps::Steps;
use crate::{Dim, Op, Operands, Shape, Type, Types, Views};

/// The elements that share the high word of a counter.
const BLOCK: usize = 1 << 30;

/// The high word of the counters that make new keys, which no draw reaches.
const SPLITTING: u32 = u32::MAX;

pub(super) fn check_key(key: &Type) -> Checked {
    check::form("key", key, &[DType::U32], &[2.into()])
}

pub(super) fn key_words<'a>(
    f: &'a ExprBuilder,
    key: Option<&View>,
    numbers: &[Uniform],
) -> [ExprRef<'a>; 2] {
    [0, 1].map(|word| match key {
        Some(key) => f.load(&key.with_layout(key.select(0, word))),
        None => f.constant(U32, numbers[word]),
    })
}

/// The top `bits` of a word, as a fraction from 0 to under 1.
fn fraction(word: ExprRef<'_>, bits: i64) -> ExprRef<'_> {
    (word >> (32 - bits)).cast(F32) * ((1 << bits) as f32).recip()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Distribution {
    Uniform,
    Normal,
    /// The op's last two numbers are the least, and how many there are.
    Integers,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Random {
    pub distribution: Distribution,
    pub dtype: DType,
    pub shape: Shape,
}

impl Random {
    fn element<'a>(
        &self,
        f: &'a ExprBuilder,
        words: [ExprRef<'a>; 2],
        numbers: &[Uniform],
    ) -> ExprRef<'a> {
        let [low, high] = words;
        match self.distribution {
            // With more bits than the dtype holds, some would round up to 1.
            Distribution::Uniform => match self.dtype {
                DType::BF16 => fraction(low, 8),
                DType::F16 => fraction(low, 11),
                _ => fraction(low, 24),
            },
            Distribution::Normal => {
                let radius = ((-fraction(low, 24)).log1p() * -2.0).sqrt();
                radius * (fraction(high, 24) * TAU).unary(UnaryOp::Cos)
            }
            Distribution::Integers => {
                let [least, count] =
                    [2, 1].map(|back| f.constant(I64, numbers[numbers.len() - back]));
                let number = ((high >> 1).cast(I64) << 32) | low.cast(I64);
                number - number / count * count + least
            }
        }
    }
}

impl Op for Random {
    fn name(&self) -> &'static str {
        match self.distribution {
            Distribution::Uniform => "random_uniform",
            Distribution::Normal => "random_normal",
            Distribution::Integers => "random_integers",
        }
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        self.shape.iter_mut().collect()
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let is_whole = self.distribution == Distribution::Integers;
        if is_whole { DTypeClass::Bits } else { DTypeClass::Floats }.check(self.dtype)?;
        check::plain(self.dtype)?;
        inputs.iter().try_for_each(|key| check_key(key))?;
        check::one(self.dtype, &self.shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let out = operands.output(steps);
        let flat = out.with_layout(Layout::dense(&[out.len()]));
        for (block, start) in (0..out.len()).step_by(BLOCK).enumerate() {
            steps.push(map(&flat.part(0, start, BLOCK.min(out.len() - start)), |f| {
                let key = key_words(f, operands.inputs.first(), operands.numbers);
                self.element(f, threefry(key, [f.index(0), f.word(block as u32)]), operands.numbers)
            }));
        }
        [out].into()
    }

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Ok(())
    }
}

/// So many new keys, as `[count, 2]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SplitKey(pub Dim);

impl Op for SplitKey {
    fn name(&self) -> &'static str {
        "split_key"
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        vec![&mut self.0]
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check_key(inputs[0])?;
        check::countable("the number of keys", self.0)?;
        check::one(DType::U32, &[self.0, 2.into()])
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let out = steps.compute(DType::U32, &operands.shape(), |f| {
            let key = key_words(f, operands.inputs.first(), &[]);
            let [low, high] = threefry(key, [f.index(0), f.word(SPLITTING)]);
            f.index(1).select(high, low)
        });
        [out].into()
    }

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Ok(())
    }
}
