//! map: out[i] = expr(inputs[i], counters[i], constants)
//!
//! Tiling: a task takes a range of indices, a block at a time. If an input runs along another axis than
//! the last, the indices go tile by tile, so that whole cache lines are read and transposed in vectors.

use heapwise_backend::{BackendResult, MAX_RANK, Map};

use super::copy::CopyPhase;
use super::expr::{Affine, Evaluator, Terms};
use super::triangle::TrianglePhase;
use super::{BLOCK, Phase, Phases, Split, Workspace, by_run};
use crate::operand::Slots;
use crate::simd::{Isa, MAX_LANES};

/// The most columns of a tile, whose rows are `MAX_LANES`.
const TILE_WIDTH: usize = 64;

pub fn add<S: Isa>(phases: &mut Phases, isa: S, map: &Map) -> BackendResult<()> {
    if let Some(phase) = CopyPhase::new(phases, isa, map) {
        phases.push(phase);
        return Ok(());
    }
    if let Some(phase) = TrianglePhase::new(phases, map) {
        phases.push(phase);
        return Ok(());
    }
    if let Some(phase) = AffinePhase::new(phases, isa, map) {
        phases.push(phase);
        return Ok(());
    }
    let Some(down) = transposed_axis(map) else { return push(phases, isa, map) };
    let last = map.out.rank() - 1;
    let [height, length] = [down, last].map(|axis| map.out.shape[axis]);
    let width = TILE_WIDTH.min(1 << length.ilog2());
    let (rows, columns) = (height - height % MAX_LANES, length - length % width);
    let tiles = map.with_layouts(|own| {
        let whole = own.narrow(down, 0, rows).narrow(last, 0, columns).move_axis(down, last - 1);
        let split = whole.split_axis(last, columns / width).split_axis(last - 1, rows / MAX_LANES);
        split.transpose(last, last + 1)
    });
    let right =
        map.with_layouts(|own| own.narrow(down, 0, rows).narrow(last, columns, length - columns));
    let below = map.with_layouts(|own| own.narrow(down, rows, height - rows));
    [tiles, right, below]
        .iter()
        .filter(|part| !part.out.is_empty())
        .try_for_each(|part| push(phases, isa, part))
}

/// The axis along which the largest strided input is contiguous, if the map is worth taking in tiles.
fn transposed_axis(map: &Map) -> Option<usize> {
    let (shape, last) = (&map.out.shape, map.out.rank() - 1);
    let across = map.inputs.iter().filter(|own| own.dtype.is_float() && own.strides[last] > 1);
    let input = across.max_by_key(|own| own.span())?;
    let fits = shape.len() + 2 <= MAX_RANK && shape[last] >= MAX_LANES && map.out.len() >= BLOCK;
    (0..last).find(|&axis| fits && input.strides[axis] == 1 && shape[axis] >= MAX_LANES)
}

fn push<S: Isa>(phases: &mut Phases, isa: S, map: &Map) -> BackendResult<()> {
    let terms = Terms::new(map)?;
    let indices = phases.split(map.out.len(), map.expr.nodes.len());
    let indices = Split { size: indices.size.next_multiple_of(terms.block), ..indices };
    phases.push(MapPhase { isa, terms, indices });
    Ok(())
}

struct MapPhase<S> {
    isa: S,
    terms: Terms,
    indices: Split,
}

impl<S: Isa> Phase for MapPhase<S> {
    fn tasks(&self) -> usize {
        self.indices.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, mut workspace: Workspace<'_>) {
        let mut evaluator = Evaluator::new(self.isa, &self.terms, slots, &mut workspace);
        self.terms.blocks(self.indices.piece(task)).for_each(|indices| evaluator.store(&indices));
    }
}

/// A map such as a batch norm, which has a few numbers for each row.
struct AffinePhase<S> {
    isa: S,
    affine: Affine,
    /// With three axes.
    map: Map,
    rows: Split,
}

impl<S: Isa> AffinePhase<S> {
    fn new(phases: &Phases, isa: S, map: &Map) -> Option<Self> {
        let (rank, length) = (map.out.rank(), *map.out.shape.last()?);
        let has_numbers = map.inputs.iter().any(|own| own.strides[rank - 1] == 0);
        if !has_numbers
            || !(2..=3).contains(&rank)
            || length < 2 * S::LANES
            || !map.side_outputs.is_empty()
        {
            return None;
        }
        let affine = Affine::new(&map.expr, &map.constants, map.inputs.iter(), &map.out)?;
        let map =
            map.with_layouts(|own| if rank == 2 { own.insert_axis(0, 1) } else { own.clone() });
        let rows = phases.split(map.out.len() / length, 2 * length);
        // A few long rows are better shared in blocks.
        (rows.items >= 4 * phases.threads).then_some(Self { isa, affine, map, rows })
    }
}

impl<S: Isa> Phase for AffinePhase<S> {
    fn tasks(&self) -> usize {
        self.rows.pieces()
    }

    fn run(&self, task: usize, slots: Slots<'_>, _: Workspace<'_>) {
        let Map { inputs, out, .. } = &self.map;
        let (height, out, rows) = (out.shape[1], slots.bind(out), self.rows.piece(task));
        let inputs: [_; Map::MAX_INPUTS] =
            std::array::from_fn(|at| inputs.get(at).map_or(out, |own| slots.bind(own)));
        for (outer, rows) in by_run(rows, height) {
            let planes = inputs.map(|own| (own.floats_from(&[outer]), own.view.strides[1]));
            let out = out.matrix(&[outer]);
            self.isa.vectorize(
                #[inline(always)]
                || {
                    for row in rows {
                        let operand = |input: usize| &planes[input].0[row * planes[input].1..];
                        self.affine.store(self.isa, operand, out.row(row));
                    }
                },
            );
        }
    }
}
