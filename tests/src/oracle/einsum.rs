//! An Einstein sum of two arrays of floats, by its definition.

use std::collections::BTreeMap;

use super::{Array, Estimate, Number, Result};

impl Array {
    /// The equation has only letters, and names the result's.
    pub fn einsum(equation: &str, operands: &[Self]) -> Result<Self> {
        let (left, wanted) = equation.split_once("->").expect("the result is named");
        let (terms, mut lengths) = (Vec::from_iter(left.split(',').zip(operands)), BTreeMap::new());
        for (letter, &length) in terms.iter().flat_map(|(term, x)| term.chars().zip(x.shape())) {
            lengths.entry(letter).and_modify(|own| *own = length.max(*own)).or_insert(length);
        }
        let shape = Vec::from_iter(wanted.chars().map(|letter| lengths[&letter]));
        lengths.retain(|&letter, _| !wanted.contains(letter));
        let dtype = operands[0].dtype();
        Ok(Self::from_fn(dtype, &shape, |index| {
            let factors = |(term, x): (&str, &Self)| {
                Vec::from_iter((0..lengths.values().product()).map(|mut flat: usize| {
                    let mut at = BTreeMap::from_iter(wanted.chars().zip(index.iter().copied()));
                    for (&letter, length) in &lengths {
                        at.insert(letter, flat % length);
                        flat /= length;
                    }
                    let own = term.chars().zip(x.shape()).map(|(own, length)| at[&own] % length);
                    x.at(&Vec::from_iter(own)).real()
                }))
            };
            Number::Real(Estimate::dot(&factors(terms[0]), &factors(terms[1]), dtype))
        }))
    }
}
