//! Slices as Python writes them, and assignment to one.

use heapwise_backend::{Constant, Dims, Layout};

use crate::autodiff::Backward;
use crate::check::{self, Checked};
use crate::expr::map;
use crate::steps::{Steps, maps};
use crate::{Dim, Op, Operands, Shape, Type, Types, Views};

/// A place along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    FromStart(Dim),
    FromEnd(usize),
}

/// What to keep of one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cut {
    /// One index, which drops the axis.
    Index(Position),
    Range {
        start: Option<Position>,
        stop: Option<Position>,
        step: isize,
    },
}

/// The lowest index that a range reaches, and how many indices it spans.
fn extent(start: Option<Position>, stop: Option<Position>, step: isize, length: Dim) -> [Dim; 2] {
    // Walking backwards, `start` is the upper end, and each end lies one further on.
    let (low, high) = if step > 0 { (start, stop) } else { (stop, start) };
    let further = usize::from(step < 0);
    let end = |position| match position {
        Position::FromStart(index) => (index + further).min(length),
        Position::FromEnd(count) => length.saturating_sub((count - further).into()),
    };
    let (low, high) = (low.map_or(0.into(), end), high.map_or(length, end));
    [low, high.saturating_sub(low)]
}

fn sliced_shape(cuts: &[Cut], whole: &[Dim]) -> Checked<Shape> {
    let (count, rank) = (cuts.len(), whole.len());
    require!(count <= rank, "{count} slices are too many for {rank} axes");
    let (mut shape, mut backwards) = (Shape::new(), Dims::new());
    for (axis, (&cut, &length)) in cuts.iter().zip(whole).enumerate() {
        match cut {
            Cut::Index(Position::FromStart(index)) => {
                require!(
                    index.get() < length.get(),
                    "there is no index {index:?} in axis {axis}, which has {length:?}"
                );
            }
            Cut::Index(Position::FromEnd(count)) => {
                require!(
                    count <= length.get(),
                    "there is no index -{count} in axis {axis}, which has {length:?}"
                );
            }
            Cut::Range { start, stop, step } => {
                require!(step != 0, "the step of a slice cannot be 0");
                let ([_, span], gap) = (extent(start, stop, step, length), step.unsigned_abs());
                let count = (span + (gap - 1)).div_floor(gap);
                backwards.extend((step < 0 && count.get() > 1).then_some(shape.len()));
                shape.push(count);
            }
        }
    }
    shape.extend_from_slice(&whole[count..]);
    backwards.iter().try_for_each(|&axis| check::indexable(&shape, axis))?;
    Ok(shape)
}

/// The elements that some cuts keep, in the order of memory, and the axes that they walk backwards.
fn apply(cuts: &[Cut], whole: &Layout) -> (Layout, Dims) {
    let (mut layout, mut backwards) = (whole.clone(), Dims::new());
    for (given, &cut) in cuts.iter().enumerate() {
        let axis = given + layout.rank() - whole.rank();
        let length = layout.shape[axis];
        layout = match cut {
            Cut::Index(Position::FromStart(index)) => layout.select(axis, index.get()),
            Cut::Index(Position::FromEnd(count)) => layout.select(axis, length - count),
            Cut::Range { start, stop, step } => {
                let [low, span] = extent(start, stop, step, length.into()).map(Dim::get);
                let gap = step.unsigned_abs();
                let count = span.div_ceil(gap);
                let unreached = if step < 0 && count > 0 { (span - 1) % gap } else { 0 };
                backwards.extend((step < 0 && count > 1).then_some(axis));
                layout.stepped(axis, low + unreached, count, gap)
            }
        };
    }
    (layout, backwards)
}

fn lengths_mut(cuts: &mut [Cut]) -> Vec<&mut Dim> {
    let positions = cuts.iter_mut().flat_map(|cut| match cut {
        Cut::Index(index) => [Some(index), None],
        Cut::Range { start, stop, .. } => [start.as_mut(), stop.as_mut()],
    });
    let lengths = positions.flatten().filter_map(|position| match position {
        Position::FromStart(index) => Some(index),
        Position::FromEnd(_) => None,
    });
    lengths.collect()
}

/// Python's `x[cuts]`. It is a view, unless a step is negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slice(pub Vec<Cut>);

impl Op for Slice {
    fn name(&self) -> &'static str {
        "slice"
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        lengths_mut(&mut self.0)
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        check::one(inputs[0].dtype, &sliced_shape(&self.0, &inputs[0].shape)?)
    }

    fn view(&self, operand: &Layout) -> Option<Layout> {
        let (layout, backwards) = apply(&self.0, operand);
        backwards.is_empty().then_some(layout)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let [x] = operands.first();
        let (layout, backwards) = apply(&self.0, x);
        [backwards.iter().fold(x.with_layout(layout), |x, &axis| steps.flip(&x, axis))].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        b.give_slice(0, self.0.clone(), b.cotangent());
        Ok(())
    }
}

/// The first operand after `x[cuts] = value`, where the value is a second operand or a number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Assign(pub Vec<Cut>);

impl Op for Assign {
    fn name(&self) -> &'static str {
        "assign"
    }

    fn lengths_mut(&mut self) -> Vec<&mut Dim> {
        lengths_mut(&mut self.0)
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        let (x, place) = (inputs[0], sliced_shape(&self.0, &inputs[0].shape)?);
        if let Some(value) = inputs.get(1) {
            check::same_dtype(x.dtype, value.dtype)?;
            check::broadcast(&place, &value.shape)?;
            require!(
                check::broadcasts_to(&value.shape, &place),
                "the value must broadcast to the slice's shape, {place:?}"
            );
        }
        check::one(x.dtype, &x.shape)
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let whole = steps.update(&operands.inputs[0]);
        let (place, backwards) = apply(&self.0, &whole);
        let value = operands.inputs.get(1).map(|value| {
            let repeated = value.with_layout(value.repeat(&place.shape));
            backwards.iter().fold(repeated, |x, &axis| steps.flip(&x, axis))
        });
        steps.push(map(&whole.with_layout(place), |f| match &value {
            Some(value) => f.load(value),
            None => f.constant(whole.dtype.into(), operands.numbers[0]),
        }));
        [whole].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        let g = b.cotangent();
        b.give(1, || g.then(Slice(self.0.clone())));
        b.give(0, || b.builder().one(self.clone(), &[g], &[Constant(0).into()]));
        Ok(())
    }
}

/// The sum of its operands, each at a slice of a tensor of zeros: the transpose of some [`Slice`]s.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Assemble {
    pub shape: Dims,
    pub slices: Vec<Vec<Cut>>,
}

impl Assemble {
    /// Whether the slices are runs of one axis that fill it, and so need no zeros and no sums.
    fn tiles(&self, places: &[Layout]) -> bool {
        let is_all = |cut: &Cut| *cut == Cut::Range { start: None, stop: None, step: 1 };
        let axis = self.slices[0].iter().take_while(|cut| is_all(cut)).count();
        let is_run = |cuts: &Vec<Cut>| {
            let is_step = |cut: &Cut| !matches!(cut, Cut::Range { step, .. } if *step != 1);
            cuts.iter()
                .enumerate()
                .all(|(own, cut)| if own == axis { is_step(cut) } else { is_all(cut) })
        };
        let outer: usize = self.shape[..axis].iter().product();
        let mut runs =
            Vec::from_iter(places.iter().map(|place| (place.offset, place.len() / outer)));
        runs.sort_unstable();
        let end = runs
            .into_iter()
            .try_fold(0, |end, (start, length)| (start == end).then_some(end + length));
        self.slices.iter().all(is_run) && end == Some(self.shape[axis..].iter().product())
    }
}

impl Op for Assemble {
    fn name(&self) -> &'static str {
        "assemble"
    }

    fn check(&self, inputs: &[&Type]) -> Checked<Types> {
        Ok([Type::fixed(inputs[0].dtype, &self.shape)].into())
    }

    fn lower(&self, steps: &mut Steps, operands: &Operands<'_>) -> Views {
        let whole = operands.output(steps);
        let (places, backwards): (Vec<_>, Vec<_>) =
            self.slices.iter().map(|cuts| apply(cuts, &whole)).unzip();
        let tiles = self.tiles(&places);
        if !tiles {
            steps.push(maps::zero(&whole));
        }
        for (index, (place, part)) in places.into_iter().zip(operands.inputs).enumerate() {
            let part = backwards[index].iter().fold(part.clone(), |x, &axis| steps.flip(&x, axis));
            steps.push(map(&whole.with_layout(place), |f| match tiles || index == 0 {
                true => f.load(&part),
                false => f.output() + f.load(&part),
            }));
        }
        [whole].into()
    }

    fn backward(&self, b: &Backward<'_, '_>) -> Checked {
        for (place, cuts) in self.slices.iter().enumerate() {
            b.give(place, || b.cotangent().then(Slice(cuts.clone())));
        }
        Ok(())
    }
}
