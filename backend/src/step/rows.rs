//! The steps that move whole rows by their indices.

use crate::View;

/// Primitive: `out[i] = table[ids[i] - base]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Gather {
    /// `[rows, columns]` of any dtype.
    pub table: View,
    /// i32, u32 or i64 `[n]`.
    pub ids: View,
    /// The id of the table's first row, under 2^31. Later shards of a table have a base above 0.
    pub base: usize,
    /// Where an id is not in the table, leaves the row of `out` alone instead of zeroing it.
    pub keep_missing: bool,
    /// The columns of `table` before the first of `out`: a multiple of 32, and 0 unless a shard of
    /// `out` starts inside a quantised block. Such a table may also run on past `out`.
    pub skip: usize,
    /// `[n, columns]`, in the table's dtype, or in any float if that is quantised.
    pub out: View,
}

operands!(Gather, |Gather { table, ids, out, .. }, inputs, outputs| {
    inputs.extend([table, ids]);
    outputs.push(out);
});

/// Primitive: `out[ids[i] - base] = rows[i]`, skipping an id that is not in `out`.
#[derive(Clone, Debug, PartialEq)]
pub struct Scatter {
    /// `[n, columns]` of any dtype.
    pub rows: View,
    /// i32 `[n]`. No two name the same row of `out`.
    pub ids: View,
    /// The id of the first row of `out`, under 2^31.
    pub base: usize,
    /// `[capacity, columns]`, in the dtype of `rows`. Its other rows stay as they are.
    pub out: View,
}

operands!(Scatter, |Scatter { rows, ids, out, .. }, inputs, outputs| {
    inputs.extend([rows, ids]);
    outputs.push(out);
});

/// Fused: a gather and a scatter, `out[targets[i]] = table[ids[i]]`, which reads no other row.
#[derive(Clone, Debug, PartialEq)]
pub struct CopyRows {
    /// `[rows, columns]` of any dtype.
    pub table: View,
    /// i32 `[n]`. One that is not in the table leaves any bits in its target.
    pub ids: View,
    /// i32 `[n]`. No two name the same row of `out`, and one that names none is skipped.
    pub targets: View,
    /// `[capacity, columns]`, in the table's dtype. Its other rows stay as they are.
    pub out: View,
}

operands!(CopyRows, |CopyRows { table, ids, targets, out }, inputs, outputs| {
    inputs.extend([table, ids, targets]);
    outputs.push(out);
});

/// Primitive: `out[b, start[b] + offset + t] = rows[b, t]`, skipping what falls outside `out`.
#[derive(Clone, Debug, PartialEq)]
pub struct WriteRows {
    /// `[batch, tokens, heads, width]` of any dtype.
    pub rows: View,
    /// i32 `[batch]`, with any values.
    pub start: View,
    /// Added to every start.
    pub offset: i32,
    /// `[batch, capacity, heads, width]`, in the dtype of `rows`. Its other rows stay as they are.
    pub out: View,
}

operands!(WriteRows, |WriteRows { rows, start, out, .. }, inputs, outputs| {
    inputs.extend([rows, start]);
    outputs.push(out);
});

/// Fused: `out[l, i] = table[l, ids[l, i]]`. An id below 0 counts from the end, and one outside the line gives zero.
#[derive(Clone, Debug, PartialEq)]
pub struct GatherAlong {
    /// `[lines, length]` of any dtype that is not quantised, with `length` from 1 to `i32::MAX`.
    pub table: View,
    /// Integer `[lines, count]`.
    pub ids: View,
    /// `[lines, count]`, in the table's dtype.
    pub out: View,
}

operands!(GatherAlong, |GatherAlong { table, ids, out }, inputs, outputs| {
    inputs.extend([table, ids]);
    outputs.push(out);
});
