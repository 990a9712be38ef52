//! `heapwise plan` of an ONNX model, from the sizes that its file declares.

use std::io::{self, Write};

use heapwise::onnx::{Model, Port};
use heapwise::{Bytes, DeviceKind};
use heapwise_models::MemoryTarget;
use serde_json::json;

use super::inspect::require_support;
use super::lengths::{Lengths, cache_options};
use crate::arguments::{Common, Plan};
use crate::error::{Error, Result};
use crate::terminal;

const USUAL_CONTEXT: usize = 4096;

/// In bytes. Temporaries are not counted, since the engine fits those to what is left.
struct Needs {
    weights: u64,
    cache: u64,
    /// The inputs and the outputs of one run.
    ports: u64,
}

pub fn show(arguments: &Plan, common: &Common, targets: &[MemoryTarget<'_>]) -> Result<()> {
    let ([target], None, None, false) =
        (targets, arguments.dtype, arguments.quantize, arguments.quantize_cache)
    else {
        return Err(Error::Failed(
            "an ONNX model runs on one device, and takes no --dtype, --quantize or --quantize-cache".into(),
        ));
    };
    let model = Model::open(&arguments.model)?;
    require_support(&model)?;
    let context = arguments.context.map_or(USUAL_CONTEXT, usize::from);
    let Needs { weights, cache, ports } = needs(&model, arguments, context)?;

    let room = target.free.into_iter().chain(target.budget).min();
    let held = cache.saturating_add(ports);
    let resident = weights.min(room.map_or(u64::MAX, |room| room.saturating_sub(held)));
    let host = weights - resident;
    let host_room = if target.device.kind == DeviceKind::Cpu { Some(0) } else { target.host_free };
    let fits = room.is_none_or(|room| held <= room) && host_room.is_none_or(|room| host <= room);

    let printed = if common.json {
        let weight_bytes = json!({"resident": resident, "host": host});
        let device = json!({"device": target.name, "weight_bytes": weight_bytes, "cache_bytes": cache, "working_bytes": ports});
        terminal::print_json(
            &json!({"context": (cache > 0).then_some(context), "fits": fits, "devices": [device]}),
        )
    } else {
        let cached = format!("KV cache of {context} tokens");
        let rows = [
            ("Weights on the device", resident),
            ("Weights in host memory", host),
            (&cached, cache),
            ("Inputs and outputs", ports),
        ];
        let (out, room) =
            (&mut io::stdout().lock(), room.map(|own| format!(", with room for {}", Bytes(own))));
        writeln!(out, "On {}{}:", target.name, room.unwrap_or_default()).and_then(|()| {
            rows.iter()
                .filter(|(_, bytes)| *bytes > 0)
                .try_for_each(|(what, bytes)| writeln!(out, "  {what:28}{}", Bytes(*bytes)))
        })
    };
    if !fits {
        let needed = Bytes(weights.saturating_add(held));
        return Err(Error::Failed(format!(
            "the model needs {needed}, and does not fit {}; use shorter lengths or a larger device",
            target.name
        )));
    }
    Ok(printed?)
}

fn needs(model: &Model, arguments: &Plan, context: usize) -> Result<Needs> {
    let mut lengths =
        Lengths::new(&arguments.model, model, &arguments.lengths, arguments.batch.get())?;
    let bindings = cache_options(model).map(|own| own.bindings).unwrap_or_default();
    if !bindings.is_empty() {
        lengths = lengths.for_decoder(1, context);
    }
    let bytes = |port: &Port| {
        let size = |(dtype, shape): (heapwise::DType, Vec<usize>)| {
            shape.iter().fold(dtype.size() as u64, |all, &own| all.saturating_mul(own as u64))
        };
        lengths.form(port).map_or(0, size)
    };
    let (cached, inputs): (Vec<_>, Vec<_>) = model
        .inputs()
        .iter()
        .partition(|port| bindings.iter().any(|(_, input)| *input == port.name));
    let outputs = model
        .outputs()
        .iter()
        .filter(|port| bindings.iter().all(|(output, _)| *output != port.name));
    Ok(Needs {
        weights: model.weight_bytes(),
        cache: cached.into_iter().map(bytes).fold(0, u64::saturating_add),
        ports: inputs.into_iter().chain(outputs).map(bytes).fold(0, u64::saturating_add),
    })
}
