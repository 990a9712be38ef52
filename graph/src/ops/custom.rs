//! One launch of a user's own kernel.

use heapwise_backend::{
    Custom, DType, Extent, Loaded, Rows, Signature, Step, Uniform, View, Workgroups,
};
use smallvec::SmallVec;

use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::steps::Steps;
use crate::{Dim, Op, Operands, Type, Types, Views};

/// How many workgroups a [`Launch`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LaunchGrid {
    /// Enough for so many items, at `per_workgroup` each. If it is capped, at most the limit.
    Direct { items: [Dim; 3], per_workgroup: [u32; 3], is_capped: bool },
    /// What the operand after the kernel's own holds, or the limit where that is less.
    ///
    /// With an `error` code, the launch's last result is a u32 `[1]`: that code if a count is past its
    /// limit, and else 0, or one more operand if that is greater.
    Indirect { error: Option<u32> },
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

    fn error(&self) -> Option<u32> {
        if let LaunchGrid::Indirect { error } = self.grid { error } else { None }
    }

    /// The error flag and then the three counts, which take one kernel together. A driver may do
    /// anything with a count that is past its limit.
    fn check_counts(&self, steps: &mut Steps, counts: &View, earlier: Option<&View>) -> View {
        steps.compute(DType::U32, &[4], |f| {
            let axes =
                [0, 1, 2].map(|axis| (f.load(&counts.part(0, axis, 1)), f.word(self.limit[axis])));
            let [x, y, z] = axes.map(|(count, limit)| count.greater(limit));
            let flag = (x | y | z).select(f.word(self.error().unwrap_or(0)), f.word(0));
            let flag = earlier.map_or(flag, |earlier| flag.maximum(f.load(earlier)));
            let [x, y, z] = axes.map(|(count, limit)| count.minimum(limit));
            let is_at = |place: i64| f.index(0).equals(place);
            flag.unless(is_at(1), x).unless(is_at(2), y).unless(is_at(3), z)
        })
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
            LaunchGrid::Indirect { .. } => Vec::new(),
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
                inputs[self.signature.tensors.len()],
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
        let written = parameters().filter(|(own, _)| own.writes).map(|(_, &input)| input.clone());
        Ok(written.chain(self.error().map(|_| Type::fixed(DType::U32, &[1]))).collect())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let (signature, inputs) = (self.signature, operands.inputs);
        let mut flag = None;
        let grid = self.extent().map(Workgroups::Direct).unwrap_or_else(|| {
            let at = signature.tensors.len();
            let checked = self.check_counts(steps, &inputs[at], inputs.get(at + 1));
            flag = self.error().map(|_| checked.part(0, 0, 1));
            Workgroups::Indirect(checked.part(0, 1, 3))
        });
        let written = |views: &[View]| {
            let all = signature.tensors.iter().zip(views).filter(|(own, _)| own.writes);
            all.map(|(_, view)| view.clone()).chain(flag).collect()
        };
        if self.is_idle(inputs.iter().map(|input| input.is_empty())) {
            return written(inputs);
        }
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

    fn backward(&self, _: &Backward<'_, '_>) -> Checked {
        Err(format!(
            "the kernel `{}` has no gradient; give it one with `custom_vjp`, or pass its operands \
     through `stop_gradient`",
            self.name()
        ))
    }
}
