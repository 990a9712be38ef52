//! Turns a model's graphs and functions into [`Code`], and lists what heapwise lacks for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::scope::{self, Given, Scope};
use super::{ABSENT, Attribute, Code, Instruction, Node, RANDOM_KEY, Slot};
use crate::file::proto::{FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto};
use crate::file::{DataType, Source, Stored, census};
use crate::limits::{MAX_FIELDS, MAX_NESTING, MAX_NODES, OPSETS};
use crate::ops::{self, Op, PRELUDE};
use crate::{Error, Port, Result, Type};

/// How `missing` lists the one lack that an option can excuse.
pub const DOUBLES: &str = "the type double (the option `f64_as_f32` computes it in f32)";

#[derive(Default)]
pub struct Linked {
    pub code: Code,
    pub constants: Vec<(Slot, Stored)>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub missing: BTreeSet<String>,
    pub op_counts: BTreeMap<String, usize>,
}

pub(super) struct Linker<'m> {
    pub linked: Linked,
    model: &'m ModelProto,
    pub source: &'m mut Source,
    /// By domain, name and overload.
    functions: HashMap<[&'m str; 3], &'m FunctionProto>,
    /// By address, so that the calls of a function share its constants.
    pub tensors: HashMap<*const TensorProto, Slot>,
    /// The same for the order of its nodes.
    orders: HashMap<*const [NodeProto], Arc<[&'m NodeProto]>>,
    /// The constants of 4-bit integers, which few ops take.
    pub narrow: HashMap<Slot, DataType>,
    nodes: usize,
    fields: usize,
    depth: usize,
}

/// A node that is being linked.
pub(super) struct Site<'m> {
    pub name: Arc<str>,
    pub opset: i64,
    pub inputs: Vec<Slot>,
    pub attributes: Given<'m>,
}

pub fn link(model: &ModelProto, source: &mut Source) -> Result<Linked> {
    let graph = model.graph.as_ref().ok_or_else(|| Error::invalid("it has no graph"))?;
    if model.opset_import.is_empty() {
        return Err(census::damaged("it names no opset"));
    }
    let functions =
        model.functions.iter().map(|own| ([&*own.domain, &own.name, &own.overload], own));
    let mut linker = Linker {
        linked: Linked {
            code: Code { slots: RANDOM_KEY + 1, ..Code::default() },
            ..Linked::default()
        },
        model,
        source,
        functions: functions.collect(),
        tensors: HashMap::default(),
        narrow: HashMap::default(),
        orders: HashMap::default(),
        nodes: 0,
        fields: 0,
        depth: 0,
    };
    let mut scope = Scope::new(model.opset_import.iter(), Given::default());
    let initialized = BTreeSet::from_iter(graph.initializer.iter().map(|own| &own.name));
    let inputs = graph.input.iter().filter(|own| !initialized.contains(&own.name));
    for input in inputs.clone() {
        let slot = linker.slot();
        scope.define(&input.name, slot);
        linker.linked.code.inputs.push(slot);
    }
    linker.linked.code.outputs = linker.graph(&mut scope, graph, &[])?;
    let inputs = Vec::from_iter(inputs.map(Port::read));
    let outputs = Vec::from_iter(graph.output.iter().map(Port::read));
    for port in inputs.iter().chain(&outputs) {
        match port.ty.innermost() {
            Type::Tensor(data_type, _) => linker.need_type(*data_type),
            Type::Map => linker.lack("maps"),
            _ => {}
        }
    }
    Ok(Linked { inputs, outputs, ..linker.linked })
}

impl<'m> Linker<'m> {
    pub fn slot(&mut self) -> Slot {
        self.linked.code.new_slot()
    }

    pub fn lack(&mut self, what: impl Into<String>) {
        self.linked.missing.insert(what.into());
    }

    pub fn need_type(&mut self, data_type: DataType) {
        match data_type.dtype() {
            _ if data_type == DataType::DOUBLE => self.lack(DOUBLES),
            None if data_type.0 != 0 => self.lack(format!("the type {data_type}")),
            _ => {}
        }
    }

    /// Bounds the work of linking, which calls of functions could otherwise multiply without end.
    pub fn spend(&mut self, fields: usize) -> Result<()> {
        self.fields += fields;
        if self.fields > MAX_FIELDS { Err(census::too_many_fields()) } else { Ok(()) }
    }

    /// Links a graph whose first inputs are in these slots, and gives the slots of its outputs.
    pub fn graph(
        &mut self,
        scope: &mut Scope<'m>,
        graph: &'m GraphProto,
        inputs: &[Slot],
    ) -> Result<Vec<Slot>> {
        self.spend(graph.initializer.len() + graph.input.len() + graph.output.len())?;
        scope.graphs.push(HashMap::default());
        for tensor in &graph.initializer {
            scope.define(&tensor.name, self.tensor(tensor)?);
        }
        graph.input.iter().zip(inputs).for_each(|(input, &slot)| scope.define(&input.name, slot));
        let outputs = match graph.sparse_initializer.is_empty() {
            true => self.body(scope, &graph.node, graph.output.iter().map(|own| &own.name))?,
            false => {
                self.lack("sparse initializers");
                vec![ABSENT; graph.output.len()]
            }
        };
        scope.graphs.pop();
        Ok(outputs)
    }

    fn body(
        &mut self,
        scope: &mut Scope<'m>,
        nodes: &'m [NodeProto],
        outputs: impl Iterator<Item = &'m String>,
    ) -> Result<Vec<Slot>> {
        if self.depth > MAX_NESTING {
            return Err(census::too_deep());
        }
        self.depth += 1;
        let order = self.orders.entry(nodes).or_insert_with(|| scope::in_order(nodes).into());
        order.clone().iter().try_for_each(|node| self.node(scope, node))?;
        self.depth -= 1;
        outputs.map(|name| scope.find(name)).collect()
    }

    fn node(&mut self, scope: &mut Scope<'m>, node: &'m NodeProto) -> Result<()> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            return Err(census::too_many_nodes());
        }
        let names = node.input.iter().chain(&node.output).chain([&node.op_type, &node.domain]);
        self.spend(node.attribute.len() + names.map(|name| 1 + name.len() / 256).sum::<usize>())?;
        let domain = scope::domain(&node.domain);
        let name = [&node.name].into_iter().chain(&node.output).find(|name| !name.is_empty());
        let site = Site {
            name: name.map_or(String::new(), |own| own.chars().take(200).collect()).into(),
            opset: scope.opsets.get(domain).copied().unwrap_or(0),
            inputs: node.input.iter().map(|name| scope.find(name)).collect::<Result<_>>()?,
            attributes: scope.attributes_of(node),
        };
        let function = self.functions.get(&[&*node.domain, &node.op_type, &node.overload]).copied();
        let outputs = match function {
            Some(function) => self.inline(function, site)?,
            None => self.operator(scope, node, site)?,
        };
        for (place, name) in node.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let slot = outputs.get(place).ok_or_else(|| {
                Error::invalid(format_args!("{} cannot give the output `{name}`", node.op_type))
            })?;
            scope.define(name, *slot);
        }
        Ok(())
    }

    fn inline(&mut self, function: &'m FunctionProto, site: Site<'m>) -> Result<Vec<Slot>> {
        let opsets = self.model.opset_import.iter().chain(&function.opset_import);
        let ports = function.input.len() + function.output.len();
        self.spend(ports + function.attribute_proto.len() + opsets.clone().count())?;
        let defaults = function.attribute_proto.iter().map(|own| (own.name.as_str(), own));
        let mut scope = Scope::new(opsets, defaults.chain(site.attributes).collect());
        for (place, name) in function.input.iter().enumerate() {
            scope.define(name, site.inputs.get(place).copied().unwrap_or(ABSENT));
        }
        self.body(&mut scope, &function.node, function.output.iter())
    }

    fn operator(
        &mut self,
        scope: &mut Scope<'m>,
        node: &'m NodeProto,
        site: Site<'m>,
    ) -> Result<Vec<Slot>> {
        let domain = scope::domain(&node.domain);
        let name = [domain, &node.op_type].join(if domain.is_empty() { "" } else { "." });
        *self.linked.op_counts.entry(name.clone()).or_default() += 1;
        if domain.is_empty() && !OPSETS.contains(&site.opset) {
            self.lack(format!("opset {} (it has {OPSETS:?})", site.opset).replace("..=", " to "));
        }
        let op = match name.as_str() {
            "Constant" => return Ok(vec![self.constant_node(&site)?]),
            "If" => return self.branch(scope, &site),
            "Loop" => return self.repeat(scope, &site),
            "Scan" if site.opset >= 9 => return self.scan(scope, &site),
            "SequenceMap" => return self.map(scope, &site),
            _ => ops::find(&name).filter(|op| !op.is_internal()),
        };
        let outputs =
            node.output.iter().map(|own| if own.is_empty() { ABSENT } else { self.slot() });
        let outputs = Vec::from_iter(outputs);
        let Some(op) = op else {
            self.lack(if name == "Scan" { "Scan of opset 8".into() } else { name });
            return Ok(outputs);
        };
        let attributes = self.attributes(&site)?.into();
        let Site { name, opset, inputs, .. } = site;
        let mut node = Node { op, name, opset, inputs, outputs: outputs.clone(), attributes };
        self.check(&node);
        if self.narrow.contains_key(&node.input(0)) {
            Arc::make_mut(&mut node.attributes).push((ops::WIDENED.into(), Attribute::Int(1)));
        }
        self.push_node(node);
        Ok(outputs)
    }

    fn check(&mut self, node: &Node) {
        ops::unsupported_uses(node).into_iter().for_each(|what| self.lack(what));
        if !ops::takes_4_bits(node.op) {
            let narrow = node.inputs.iter().filter_map(|slot| self.narrow.get(slot).copied());
            Vec::from_iter(narrow).into_iter().for_each(|data_type| self.need_type(data_type));
        }
    }

    /// Adds a node, after any that its op needs first.
    pub fn push_node(&mut self, mut node: Node) {
        if let Some(op) = ops::prelude_of(&node) {
            let results = [self.slot(), self.slot()];
            self.push_node(prelude(op, &node, results));
            node.inputs.resize(PRELUDE, ABSENT);
            node.inputs.extend(results);
        }
        self.linked.code.instructions.push(Instruction::Node(node));
    }
}

fn prelude(op: &'static Op, node: &Node, results: [Slot; 2]) -> Node {
    let (inputs, outputs) = match op.name == ops::NEXT_KEY {
        true => (vec![RANDOM_KEY], vec![results[0], RANDOM_KEY]),
        false => (node.inputs.clone(), results.into()),
    };
    Node { op, inputs, outputs, ..node.clone() }
}
