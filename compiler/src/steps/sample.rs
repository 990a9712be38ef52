//! Sampling.

use heapwise_backend::DType::F32;
use heapwise_backend::{MIX_ROUNDS, ReduceOp, Sample, Scalar, UnaryOp, View};
use heapwise_graph::expr::{ExprBuilder, ExprRef, map};
use heapwise_graph::steps::Steps;

use super::{AxisNames, Rules};

impl Rules for Sample {
    fn axis_names(&self) -> AxisNames {
        let keys = self.noise.iter().map(|_| "r");
        ["r-"].into_iter().chain(keys).chain(["r", "r"]).collect()
    }

    fn decompose(&self, steps: &mut Steps) {
        let (logits, shape) = (&self.logits, &self.logits.shape);
        let top = steps.reduce_rows(ReduceOp::Max, logits);
        let (scores, best) = match &self.noise {
            None => (logits.clone(), top.clone()),
            Some(noise) => {
                let scores = steps.compute(F32, shape, |f| {
                    let exponential = f.float(0.0) - uniform(f, &noise.keys).unary(UnaryOp::Log);
                    f.load(logits) * f.float(noise.logit_scale)
                        - exponential.unary(UnaryOp::Log) * f.float(noise.noise_scale)
                });
                let best = steps.reduce_rows(ReduceOp::Max, &scores);
                (scores, best)
            }
        };

        // The first winning column is the largest of the winners' negated numbers.
        let winners = steps.compute(F32, shape, |f| {
            let (score, negated) = (f.load(&scores), f.float(0.0) - f.index(1).cast(Scalar::F32));
            let number = score.equals(f.load(&best)).select(negated, f.float(f32::NEG_INFINITY));
            score.equals(score).select(number, negated)
        });
        let first = steps.reduce_rows(ReduceOp::Max, &winners);
        steps.push(map(&self.tokens.leading(2), |f| f.float(0.0) - f.load(&first)));

        let chosen = steps.compute(F32, shape, |f| {
            let here = (f.index(1).cast(Scalar::F32) + f.load(&first)).equals(f.float(0.0));
            here.select(f.load(logits), f.float(f32::NEG_INFINITY))
        });
        let chosen = steps.reduce_rows(ReduceOp::Max, &chosen);
        let weights =
            steps.compute(F32, shape, |f| (f.load(logits) - f.load(&top)).unary(UnaryOp::Exp));
        let sum = steps.reduce_rows(ReduceOp::Sum, &weights);
        steps.push(map(&self.logprobs.leading(2), |f| {
            f.load(&chosen) - f.load(&top) - f.load(&sum).unary(UnaryOp::Log)
        }));
    }
}

/// [`heapwise_backend::uniform`] of each row and column.
fn uniform<'a>(f: &'a ExprBuilder, keys: &View) -> ExprRef<'a> {
    let mix = |word: ExprRef<'a>| {
        MIX_ROUNDS.iter().fold(word ^ (word >> f.word(16)), |word, &(factor, shift)| {
            let product = word * f.word(factor);
            product ^ (product >> f.word(shift))
        })
    };
    let bits = mix(f.load(&keys.leading(2)) ^ mix(f.index(1))) >> f.word(9);
    (bits.cast(Scalar::F32) + f.float(0.5)) * f.float(1.0 / (1 << 23) as f32)
}
