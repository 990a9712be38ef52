//! One launch of a user's own kernel.

use heapwise_backend::{
    Custom, DType, Extent, Loaded, Rows, Signature, Step, Uniform, View, Workgroups,
};
use smallvec::SmallVec;

use crate::check::{self, Checked};
use crate::steps::Steps;
use crate::{Dim, Op, Operands, Type, Types, Views};

/// How many workgroups a [`Launch`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LaunchGrid {
    /// Enough for so many items, at `per_workgroup` each. If it is capped, at most the limit.
    Direct { items: [Dim; 3], per_workgroup: [u32; 3], is_capped: bool },
    /// What the last operand holds, or the limit where that is less.
    Indirect,
}

/// It gives the tensors that the kernel writes. Its numbers are the bytes of the push constants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub loaded: Loaded,
    pub signature: &'static Signature,
    pub grid: LaunchGrid,
    /// The most workgroups along each axis.
    pub limit: [u32; 3],
}

impl Launch {
    fn extent(&self) -> Option<Extent> {
        let LaunchGrid::Direct { items, per_workgroup, .. } = self.grid else { return None };
        Some(Extent { items: items.map(Dim::get), per_workgroup, limit: self.limit })
    }

    /// Whether it has no thread, or no element to write.
    fn is_idle(&self, mut is_empty: impl Iterator<Item = bool>) -> bool {
        let mut writes = self.signature.tensors.iter().map(|parameter| parameter.writes);
        self.extent().is_some_and(|extent| extent.items.contains(&0))
            || writes.all(|writes| is_empty.next().unwrap_or(true) || !writes)
    }

    /// It is checked even if nothing is sharded, so that what runs on a large device runs on a
    /// small one.
    fn check_rows(&self, inputs: &[&Type]) -> Checked {
        let cut =
            self.signature.tensors.iter().zip(inputs).filter(|(parameter, _)| !parameter.whole);
        let mut lengths = cut.map(|(_, input)| input.shape.first().map(|length| length.get()));
        let first = lengths.next().flatten();
        let count = first.filter(|_| lengths.all(|length| length == first)).ok_or(
            "the tensors of a row-wise kernel must share the length of axis 0; mark the others \
             `#[whole]`",
        )?;
        check::countable("the number of rows", count)?;
        require!(
            self.extent().is_some_and(|extent| extent.items[0].is_multiple_of(count)),
            "a row-wise kernel needs a grid that is not indirect, and whose x is a multiple of its \
             {count} rows"
        );
        Ok(())
    }
}

impl Op for Launch {
    fn name(&self) -> &'static str {
        self.signature.name
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        match &mut self.grid {
            LaunchGrid::Direct { items, .. } => items.iter_mut().collect(),
            LaunchGrid::Indirect => Vec::new(),
        }
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let parameters = || self.signature.tensors.iter().zip(inputs);
        match (self.grid, self.extent()) {
            (LaunchGrid::Direct { is_capped, .. }, Some(extent)) => {
                let (wanted, limit) = (extent.wanted(), self.limit);
                require!(
                    is_capped
                        || wanted.contains(&0)
                        || extent.counts().map(|n| n as usize) == wanted,
                    "the grid has {wanted:?} workgroups, past the limit of {limit:?}; use \
                     `Grid::capped` with a kernel that strides, or spread it over more axes"
                );
            }
            _ => check::form(
                "the indirect grid",
                inputs[inputs.len() - 1],
                &[DType::U32],
                &[3.into()],
            )?,
        }
        if !self.is_idle(inputs.iter().map(|input| input.elements() == 0)) {
            for (parameter, input) in parameters() {
                require!(
                    input.elements() > 0,
                    "`{}` is empty, and a GPU cannot bind that; give it an element",
                    parameter.name
                );
            }
            self.signature.rows.map_or(Ok(()), |_| self.check_rows(inputs))?;
        }
        Ok(parameters().filter(|(own, _)| own.writes).map(|(_, &input)| input.clone()).collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let (signature, inputs) = (self.signature, operands.inputs);
        let written = |views: &[View]| {
            let all = signature.tensors.iter().zip(views);
            all.filter(|(own, _)| own.writes).map(|(_, view)| view.clone()).collect()
        };
        if self.is_idle(inputs.iter().map(|input| input.is_empty())) {
            return written(inputs);
        }
        // A driver may do anything with a count that is past its limit.
        let grid = self.extent().map(Workgroups::Direct).unwrap_or_else(|| {
            Workgroups::Indirect(steps.compute(DType::U32, &[3], |f| {
                let ([x, y, z], axis) = (self.limit.map(|most| f.word(most)), f.index(0));
                let limit = x.unless(axis.equals(1), y).unless(axis.equals(2), z);
                f.load(&inputs[inputs.len() - 1]).minimum(limit)
            }))
        });
        let tensors = Vec::from_iter(
            signature
                .tensors
                .iter()
                .zip(inputs)
                .map(|(own, view)| if own.writes { steps.update(view) } else { view.clone() }),
        );
        let words = operands.numbers.iter().map(|number| match number {
            Uniform::Fixed(constant) => constant.0,
            Uniform::Argument(_) => 0,
        });
        let bytes = words.flat_map(u64::to_ne_bytes).take(signature.constant_bytes());
        let takes_arguments = matches!(operands.numbers.first(), Some(Uniform::Argument(_)));
        let (loaded, constants) = (self.loaded.clone(), SmallVec::from_iter(bytes));
        let mut step = Custom { loaded, signature, tensors, constants, takes_arguments, grid };
        let cut = signature.tensors.iter().zip(inputs).find(|(own, _)| !own.whole);
        if let Some((_, view)) = cut.filter(|_| signature.rows.is_some()) {
            step.set_rows(Rows::first(view.shape[0] as u32));
        }
        let results = written(&step.tensors);
        steps.push(Step::Custom(step));
        results
    }
}

/// A u32 `[1]` that is `code` if one of three counts of workgroups is past its limit, and else
/// 0, or a second operand if that is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CheckGrid {
    pub limit: [u32; 3],
    pub code: u32,
}

impl Op for CheckGrid {
    fn name(&self) -> &'static str {
        "check_grid"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::form("the indirect grid", inputs[0], &[DType::U32], &[3.into()])?;
        check::one(DType::U32, &[Dim::ONE])
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [counts] = operands.first();
        let out = steps.compute(DType::U32, &[1], |f| {
            let is_past =
                |axis: usize| f.load(&counts.part(0, axis, 1)).greater(f.word(self.limit[axis]));
            let own = (is_past(0) | is_past(1) | is_past(2)).select(f.word(self.code), f.word(0));
            operands.inputs[1..].iter().fold(own, |flag, earlier| flag.maximum(f.load(earlier)))
        });
        [out].into()
    }
}
