//! The six kernels that every backend runs.

use heapwise_backend::{
    BackendError, BackendResult, BinaryOp, Gather, MatMul, Reduce, Scatter, Step, WriteRows,
};

use crate::expr::{Value, binary, evaluate};
use crate::slots::{Slots, for_each_index, place};

pub fn run(step: &Step, slots: &mut Slots) -> BackendResult<()> {
    let values = &mut Vec::new();
    match step {
        Step::Map(map) => for_each_index(&map.out.shape, |index| {
            let value = evaluate(map, slots, index, values);
            slots.set(&map.out, index, value);
        }),
        Step::Reduce(step) => reduce(step, slots),
        Step::MatMul(step) => multiply(step, slots),
        Step::Gather(Gather { table, ids, base, keep_missing, skip, out }) => {
            for_each_index(&out.shape, |index| {
                let row = row_of(slots.get(ids, &index[..1]), -(*base as i64), table.shape[0]);
                match row.map(|row| slots.get(table, &[row, skip + index[1]])) {
                    None if *keep_missing => {}
                    found => slots.set(out, index, found.unwrap_or(Value::Integer(0))),
                }
            });
        }
        Step::Scatter(Scatter { rows, ids, base, out }) => for_each_index(&rows.shape, |index| {
            if let Some(row) = row_of(slots.get(ids, &index[..1]), -(*base as i64), out.shape[0]) {
                slots.set(out, &[row, index[1]], slots.get(rows, index));
            }
        }),
        Step::WriteRows(WriteRows { rows, start, offset, out }) => {
            for_each_index(&rows.shape, |index| {
                let shift = i64::from(*offset) + index[1] as i64;
                if let Some(row) = row_of(slots.get(start, &index[..1]), shift, out.shape[1]) {
                    slots.set(out, &[index[0], row, index[2], index[3]], slots.get(rows, index));
                }
            });
        }
        other => return Err(BackendError::Failed(format!("{} is no primitive", other.name()))),
    }
    Ok(())
}

fn reduce(step @ Reduce { op, terms }: &Reduce, slots: &mut Slots) {
    let (results, scalar) = (step.results(), terms.out.dtype.into());
    let identity = Value::from_bits(scalar, op.identity(scalar));
    for_each_index(&results.shape, |index| slots.set(&results, index, identity));
    // A long sum in order would lose too much in f32.
    let (mut sums, values) = (vec![0f64; results.offset + results.span()], &mut Vec::new());
    // The output has stride 0 along the reduced axes, so a row's terms meet in one place.
    for_each_index(&terms.out.shape, |index| {
        let total = match (op.binary(), evaluate(terms, slots, index, values)) {
            (BinaryOp::Add, Value::Float(term)) => {
                let sum = &mut sums[place(&terms.out, index)];
                *sum += f64::from(term);
                Value::Float(*sum as f32)
            }
            (op, term) => binary(op, slots.get(&terms.out, index), term),
        };
        slots.set(&terms.out, index, total);
    });
}

fn multiply(MatMul { a, b, out }: &MatMul, slots: &mut Slots) {
    let (rows, depth) = (a.shape[1], a.shape[2]);
    for batch in 0..out.shape[0] {
        let row = |row| Vec::from_iter((0..depth).map(|k| slots.get(a, &[batch, row, k]).float()));
        let left = Vec::from_iter((0..rows).map(row));
        for column in 0..out.shape[2] {
            let right =
                Vec::from_iter((0..depth).map(|k| slots.get(b, &[batch, k, column]).float()));
            for (row, left) in left.iter().enumerate() {
                let sum: f64 = left.iter().zip(&right).map(|(a, b)| f64::from(a * b)).sum();
                slots.set(out, &[batch, row, column], Value::Float(sum as f32));
            }
        }
    }
}

/// `id + shift`, if there is such a row.
fn row_of(id: Value, shift: i64, rows: usize) -> Option<usize> {
    usize::try_from(id.integer().checked_add(shift)?).ok().filter(|&row| row < rows)
}
