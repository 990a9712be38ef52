//! `heapwise inspect`.

use std::io::{self, Write};

use heapwise::Bytes;
use heapwise::onnx::{Dim, Model, Port, Type};
use serde_json::{Value, json};

use super::printable;
use crate::arguments::{Common, Inspect};
use crate::error::{Error, Result};
use crate::terminal;

pub fn run(arguments: &Inspect, common: &Common) -> Result<()> {
    let model = Model::open(&arguments.model)?;
    let printed = match common.json {
        true => terminal::print_json(&to_json(&model)),
        false => print(&mut io::stdout().lock(), &model),
    };
    // A closed pipe must not hide that it cannot run.
    require_support(&model)?;
    Ok(printed?)
}

pub fn require_support(model: &Model) -> Result<()> {
    match Vec::from_iter(model.missing()).join(", ") {
        missing if missing.is_empty() => Ok(()),
        missing => Err(Error::Failed(format!(
            "the model needs what heapwise lacks: {}",
            printable(missing)
        ))),
    }
}

fn print(out: &mut impl Write, model: &Model) -> io::Result<()> {
    let opset = |(domain, version): (&String, _)| {
        format!("{} {version}", if domain.is_empty() { "ai.onnx" } else { domain })
    };
    let opsets = Vec::from_iter(model.opsets().iter().map(opset)).join(", ");
    writeln!(out, "Producer: {}", printable(model.producer()))?;
    writeln!(out, "Opsets: {}", printable(opsets))?;
    writeln!(out, "Weights: {}", Bytes(model.weight_bytes()))?;
    let port = |port: &Port| [printable(&port.name), printable(&port.ty)];
    section(out, "Inputs", model.inputs().iter().map(port))?;
    section(out, "Outputs", model.outputs().iter().map(port))?;
    section(
        out,
        "Nodes",
        model.ops().iter().map(|(op, count)| [printable(op), count.to_string()]),
    )?;
    section(out, "Missing", model.missing().map(|what| [printable(what), String::new()]))
}

fn section(
    out: &mut impl Write,
    title: &str,
    rows: impl Iterator<Item = [String; 2]>,
) -> io::Result<()> {
    let rows = Vec::from_iter(rows);
    writeln!(out, "\n{title}{}", if rows.is_empty() { ": none" } else { "" })?;
    let width = rows.iter().map(|[name, _]| name.chars().count()).max().unwrap_or(0).min(60);
    rows.iter().try_for_each(|[name, value]| {
        writeln!(out, "  {}", format!("{name:width$}  {value}").trim_end())
    })
}

fn port_to_json(port: &Port) -> Value {
    let length = |dim: &Dim| match dim {
        Dim::Fixed(length) => json!(length),
        Dim::Named(name) => json!(name),
        Dim::Unnamed => Value::Null,
    };
    let (element, shape) = match port.ty.innermost() {
        Type::Tensor(element, dims) => (
            Some(element.to_string()),
            dims.as_ref().map(|own| Vec::from_iter(own.iter().map(length))),
        ),
        _ => (None, None),
    };
    json!({"name": port.name, "type": port.ty.to_string(), "element_type": element, "shape": shape})
}

fn to_json(model: &Model) -> Value {
    json!({
        "producer": model.producer(),
        "opsets": model.opsets(),
        "weight_bytes": model.weight_bytes(),
        "inputs": Vec::from_iter(model.inputs().iter().map(port_to_json)),
        "outputs": Vec::from_iter(model.outputs().iter().map(port_to_json)),
        "ops": model.ops(),
        "missing": Vec::from_iter(model.missing()),
    })
}
