//! Running totals (prefix sums), in work that is linear in their length.

use heapwise_backend::{Layout, ReduceOp, Scalar, View};

use super::{Steps, maps};
use crate::expr::{ExprBuilder, ExprRef, map};

/// Up to this many terms, one reduction for every total costs less than more launches would.
const DIRECT_TERMS: usize = 1 << 16;

impl Steps {
    /// The dense running totals along the middle one of three axes. With sorted `groups`, of the
    /// shape `[outer, length, 1]`, each total starts again where the group changes.
    pub fn running_totals(
        &mut self,
        how: (ReduceOp, Scalar),
        x: &View,
        groups: Option<&View>,
    ) -> View {
        let length = x.shape[1];
        if length <= 2 || x.len().saturating_mul(length) <= DIRECT_TERMS {
            return self.total_directly(how, x, groups);
        }
        // Each odd index has the total of the pairs up to it, and each even one adds itself to that.
        let every_second =
            |view: &View, start, count| view.with_layout(view.stepped(1, start, count, 2));
        let (pair_count, rest) = (length / 2, (length - 1) / 2);
        let groups_at = |start, count| {
            groups.map(|groups| [start, start + 1].map(|start| every_second(groups, start, count)))
        };
        let [even, odd] = [0, 1].map(|start| every_second(x, start, pair_count));
        let pair_groups = groups_at(0, pair_count);
        let pairs = self.compute(how.1.dtype(), &odd.shape, |f| {
            extend(f, how, [&even, &odd], pair_groups.as_ref())
        });
        let totals = self.running_totals(how, &pairs, pair_groups.as_ref().map(|[_, odd]| odd));

        let out = self.temporary(totals.dtype, &x.shape);
        self.push(maps::convert(&x.part(1, 0, 1), &out.part(1, 0, 1)));
        self.push(maps::convert(&totals, &every_second(&out, 1, pair_count)));
        self.push(map(&every_second(&out, 2, rest), |f| {
            let sides = [&totals.part(1, 0, rest), &every_second(x, 2, rest)];
            extend(f, how, sides, groups_at(1, rest).as_ref())
        }));
        out
    }

    fn total_directly(&mut self, how: (ReduceOp, Scalar), x: &View, groups: Option<&View>) -> View {
        let (op, scalar) = how;
        let term = |view: &View| view.with_layout(view.transpose(1, 2).insert_axis(1, 1));
        let totals = self.reduce(how, &[&x.shape[..], &[x.shape[1]]].concat(), &[3], |f| {
            let mut counts = !f.index(1).less(f.index(3));
            if let Some(groups) = groups {
                counts = counts & f.load(&term(groups)).equals(f.load(&groups.leading(4)));
            }
            counts.select(f.load(&term(x)).cast(scalar), f.constant(scalar, op.identity(scalar)))
        });
        totals.with_layout(Layout::dense(&x.shape))
    }
}

/// The later of two values, combined with the earlier unless their groups differ.
fn extend<'a>(
    f: &'a ExprBuilder,
    (op, scalar): (ReduceOp, Scalar),
    values: [&View; 2],
    groups: Option<&[View; 2]>,
) -> ExprRef<'a> {
    let [earlier, later] = values.map(|view| f.load(view).cast(scalar));
    let total = earlier.binary(op.binary(), later);
    groups
        .map_or(total, |[first, second]| f.load(first).equals(f.load(second)).select(total, later))
}
