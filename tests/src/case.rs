//! One named check, and the list of them all.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::lab::Lab;
use crate::table::Experiment;
use crate::{Tier, ops, promises};

/// The result of a case, or of a step in one.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Ends a case that does not apply to the device, for this reason.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Skipped(pub String);

pub struct Case {
    pub name: String,
    pub op: Option<&'static str>,
    /// The first tier that has it.
    pub tier: Tier,
    pub check: Check,
}

pub enum Check {
    /// A row of a table, compared with the oracle.
    Experiment(Experiment),
    /// The gradient of a row, compared with finite differences of the oracle.
    Gradient(Experiment),
    /// A promise of the engine, which asserts for itself.
    Promise(fn(&Lab) -> Outcome),
}

impl Case {
    pub fn list(tier: Tier) -> Vec<Self> {
        promises::cases().into_iter().chain(ops::cases()).filter(|case| case.tier <= tier).collect()
    }

    /// Whether it is in the mode that only backends with the worst arithmetic have.
    pub fn is_worst(&self) -> bool {
        matches!(&self.check, Check::Experiment(experiment) if experiment.mode.is_worst)
    }

    /// It goes by the name, so a new case moves no other in or out. Promises are not sampled.
    pub fn is_in_sample(&self) -> Option<bool> {
        let sum: usize = self.name.bytes().map(usize::from).sum();
        (!matches!(self.check, Check::Promise(_))).then_some(sum.is_multiple_of(4))
    }

    /// Gives the reason if the case is skipped, and as an error if it fails or panics.
    pub fn run(&self, lab: &Lab) -> Result<Option<String>, String> {
        if let Some(part) = lab.lacks.iter().find(|part| part.is_needed_by(&self.name)) {
            return Ok(Some(format!("the backend lacks {part:?}")));
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| match &self.check {
            Check::Experiment(experiment) => experiment.verify(lab),
            Check::Gradient(experiment) => experiment.verify_gradient(lab),
            Check::Promise(promise) => promise(lab),
        }));
        match outcome {
            Ok(Ok(())) => Ok(None),
            Ok(Err(error)) if error.is::<Skipped>() => Ok(Some(error.to_string())),
            Ok(Err(error)) => Err(error.to_string()),
            Err(panic) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied());
                Err(format!("panicked: {}", text.unwrap_or("no message")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeSet, HashSet};

    use super::*;

    #[test]
    fn no_two_cases_have_one_name() {
        let mut names = HashSet::new();
        for case in Case::list(Tier::Exhaustive) {
            assert!(names.insert(case.name.clone()), "{}", case.name);
        }
    }

    #[test]
    fn the_quick_tier_has_the_gradient_of_every_op_that_takes_floats() {
        let cases = Case::list(Tier::Quick);
        let mut ops = BTreeSet::from_iter(cases.iter().filter_map(|case| case.op));
        for case in cases.iter().filter(|case| matches!(case.check, Check::Gradient(_))) {
            case.op.map(|op| ops.remove(op));
        }
        // These make no float from a float, or else are only for inference.
        let excused = "all any argmin bitwise_and bitwise_invert bitwise_left_shift bitwise_or \
            bitwise_right_shift bitwise_xor embedding_quantized equal gated_delta_rule greater \
            greater_equal grouped_linear_quantized isfinite \
            isinf isnan less less_equal logical_and logical_not logical_or logical_xor next_positions \
            not_equal random_integers searchsorted signbit write_paged_cache";
        assert_eq!(Vec::from_iter(ops), Vec::from_iter(excused.split_whitespace()));
    }

    #[test]
    fn the_quick_tier_has_every_table_with_the_worst_arithmetic() {
        let tables = |keep: fn(&Case) -> bool| {
            let is_quick = |case: &Case| {
                case.tier == Tier::Quick && matches!(case.check, Check::Experiment(_))
            };
            let cases = ops::cases().into_iter().filter(|case| is_quick(case) && keep(case));
            BTreeSet::from_iter(cases.map(|case| case.name.split("::").next().map(str::to_owned)))
        };
        assert_eq!(tables(Case::is_worst), tables(|_| true));
    }
}
