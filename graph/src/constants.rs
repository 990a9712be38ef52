//! Constant folding: what depends on constants alone is computed once, and not on every run.

use heapwise_backend::Layout;

use crate::ops::Barrier;
use crate::{Graph, Node};

/// A larger result is computed on each run, since keeping it would cost as much as a weight does.
const MAX_FOLDED_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Source {
    /// It reads no memory, so it costs nothing where it is fused.
    Generated,
    Constant,
    Variable,
}

impl Graph {
    /// Takes out the values that are worth folding, and gives a graph of the old parameters that
    /// computes them. They become this graph's last parameters.
    pub fn split_constants(&mut self, is_constant: impl Fn(usize) -> bool) -> Option<Self> {
        let mut sources = vec![Source::Variable; self.types.len()];
        let constants = self.parameters.iter().enumerate().filter(|&(place, _)| is_constant(place));
        constants.for_each(|(_, parameter)| sources[parameter.0] = Source::Constant);
        let mut is_foldable = vec![false; self.types.len()];
        for node in &self.nodes {
            let inputs = node.inputs.iter().map(|input| sources[input.0]);
            let source = inputs.fold(Source::Generated, |a, b| if b > a { b } else { a });
            if source == Source::Variable || node.op.downcast::<Barrier>().is_some() {
                continue;
            }
            let is_view = self.is_view(node);
            let is_small = node
                .results()
                .map(|value| self.type_of(value))
                .all(|result| result.dtype.bytes(result.elements()) <= MAX_FOLDED_BYTES);
            for value in node.results().filter(|_| is_small || is_view) {
                sources[value.0] = source;
                is_foldable[value.0] = source == Source::Constant && !is_view;
            }
        }
        if !is_foldable.contains(&true) {
            return None;
        }

        let mut folding = self.clone();
        for (producer, &folds) in self.producers.iter_mut().zip(&is_foldable) {
            *producer = producer.filter(|_| !folds);
        }
        let read = self.live_nodes().into_iter().flat_map(|node| &node.inputs).chain(&self.results);
        let is_first = |value: &&crate::Value| std::mem::take(&mut is_foldable[value.0]);
        folding.results = read.filter(is_first).copied().collect();
        self.parameters.extend(&folding.results);
        (!folding.results.is_empty()).then_some(folding)
    }

    fn is_view(&self, node: &Node) -> bool {
        let [input] = node.inputs[..] else { return false };
        node.op.view(&Layout::dense(&self.type_of(input).lengths())).is_some()
    }
}
