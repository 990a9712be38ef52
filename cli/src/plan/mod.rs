//! `heapwise plan`.

mod chart;
mod saved;

use std::io::{self, Write};

use heapwise::Residency;
use heapwise_models::{GeneratorOptions, MemoryPlan, MemoryTarget, PlannedWeight};
use serde_json::{Value, json};

use crate::arguments::{Common, Plan};
use crate::error::Result;
use crate::{model, onnx, terminal};

pub fn run(arguments: &Plan, common: &Common) -> Result<()> {
    let Some(file) = &arguments.devices else {
        let devices = common.open_devices()?;
        return show(arguments, common, &Vec::from_iter(devices.iter().map(MemoryTarget::of)));
    };
    let read = |(name, budget)| Ok((saved::device(file, name)?, budget));
    let saved = common.budgets().map(read).collect::<Result<Vec<_>>>()?;
    let targets = saved.iter().map(|((name, info), budget)| {
        let mut target = MemoryTarget::new(info);
        (target.name, target.budget) = (name.clone(), *budget);
        target
    });
    show(arguments, common, &Vec::from_iter(targets))
}

fn show(arguments: &Plan, common: &Common, targets: &[MemoryTarget<'_>]) -> Result<()> {
    if onnx::is_onnx(&arguments.model) {
        return onnx::plan::show(arguments, common, targets);
    }
    let model = model::find(&arguments.model, arguments.quantize.map(Into::into))?;
    let mut generator = GeneratorOptions::new(
        arguments.context.map_or(model::usual_context(model.config()), usize::from),
    );
    (generator.batch, generator.quantize_cache) = (arguments.batch, arguments.quantize_cache);
    generator.dtype = arguments.dtype.map(Into::into);
    model.config().check_prompt(&[0], generator.context)?;
    let plan = model.plan(targets, &generator)?;

    let printed = if common.json {
        terminal::print_json(&to_json(&plan, targets, generator.context))
    } else {
        let out = &mut io::stdout().lock();
        writeln!(out, "With a context of {} tokens:", generator.context)
            .and_then(|()| chart::print(out, &plan, targets))
    };
    // A closed pipe must not hide that it does not fit.
    plan.check()?;
    Ok(printed?)
}

fn to_json(plan: &MemoryPlan, targets: &[MemoryTarget<'_>], context: usize) -> Value {
    let devices = targets.iter().zip(&plan.devices).enumerate().map(|(index, (target, part))| {
        json!({
            "device": target.name,
            "layers": part.layers.len(),
            "weight_bytes": {
                "resident": plan.weight_bytes(index, Residency::Device),
                "host": plan.weight_bytes(index, Residency::Host),
            },
            "cache_bytes": part.cache,
            "expert_cache_bytes": part.expert_cache,
            "working_bytes": part.working,
        })
    });
    let weights = plan.weights.iter().map(|weight| {
        let PlannedWeight { name, bytes, device, residency, cached_experts, .. } = weight;
        json!({
            "name": name,
            "bytes": bytes,
            "device": device,
            "residency": residency.to_string(),
            "cached_experts": cached_experts,
        })
    });
    json!({
        "context": context,
        "fits": plan.check().is_ok(),
        "devices": Vec::from_iter(devices),
        "weights": Vec::from_iter(weights),
    })
}
