//! What the names in a graph or a function stand for.

use foldhash::HashMap;

use super::{ABSENT, Slot};
use crate::file::proto::{AttributeProto, NodeProto, OperatorSetIdProto};
use crate::{Error, Result};

/// A node's attributes by name, with references to a function's own resolved.
pub type Given<'m> = HashMap<&'m str, &'m AttributeProto>;

/// The main graph, or one call of a function.
pub struct Scope<'m> {
    /// One for each graph that is being linked, the innermost last.
    pub graphs: Vec<HashMap<&'m str, Slot>>,
    pub opsets: HashMap<&'m str, i64>,
    pub attributes: Given<'m>,
}

/// The standard domain has two names.
pub fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

impl<'m> Scope<'m> {
    pub fn new(
        opsets: impl Iterator<Item = &'m OperatorSetIdProto>,
        attributes: Given<'m>,
    ) -> Self {
        let opsets = opsets.map(|own| (domain(&own.domain), own.version)).collect();
        Self { graphs: vec![HashMap::default()], opsets, attributes }
    }

    pub fn define(&mut self, name: &'m str, slot: Slot) {
        if let Some(innermost) = self.graphs.last_mut() {
            innermost.insert(name, slot);
        }
    }

    pub fn find(&self, name: &str) -> Result<Slot> {
        if name.is_empty() {
            return Ok(ABSENT);
        }
        self.graphs
            .iter()
            .rev()
            .find_map(|names| names.get(name).copied())
            .ok_or_else(|| Error::invalid(format_args!("`{name}` is used, but no node makes it")))
    }

    pub fn attributes_of(&self, node: &'m NodeProto) -> Given<'m> {
        let resolved = |own: &'m AttributeProto| match own.ref_attr_name.as_str() {
            "" => Some((own.name.as_str(), own)),
            outer => Some((own.name.as_str(), *self.attributes.get(outer)?)),
        };
        node.attribute.iter().filter_map(resolved).collect()
    }
}

/// The nodes in an order in which each comes after those that it uses. ONNX asks for such an order,
/// but tools that edit models often lose it. Nodes on a cycle come last, and fail to link.
pub fn in_order(nodes: &[NodeProto]) -> Vec<&NodeProto> {
    let makers = nodes.iter().enumerate().flat_map(|(at, node)| {
        node.output.iter().filter(|name| !name.is_empty()).map(move |name| (name.as_str(), at))
    });
    let makers: HashMap<&str, usize> = makers.collect();
    let mut waits_for = vec![0usize; nodes.len()];
    let mut users = vec![Vec::new(); nodes.len()];
    for (at, node) in nodes.iter().enumerate() {
        each_use(node, &mut |name| {
            if let Some(&maker) = makers.get(name).filter(|&&maker| maker != at) {
                waits_for[at] += 1;
                users[maker].push(at);
            }
        });
    }
    // The earliest that is ready goes first, so a valid order stays as it is.
    let mut ready =
        std::collections::BTreeSet::from_iter((0..nodes.len()).filter(|&at| waits_for[at] == 0));
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(at) = ready.pop_first() {
        order.push(&nodes[at]);
        for &user in &users[at] {
            waits_for[user] -= 1;
            if waits_for[user] == 0 {
                ready.insert(user);
            }
        }
    }
    order.extend(nodes.iter().zip(waits_for).filter(|(_, waits)| *waits > 0).map(|(node, _)| node));
    order
}

/// Visits each name that a node or its subgraphs read.
fn each_use(node: &NodeProto, visit: &mut impl FnMut(&str)) {
    node.input.iter().for_each(|name| visit(name));
    for graph in node.attribute.iter().filter_map(|own| own.g.as_deref()) {
        graph.node.iter().for_each(|inner| each_use(inner, visit));
        graph.output.iter().for_each(|output| visit(&output.name));
    }
}
