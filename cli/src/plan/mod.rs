//! `heapwise plan`.

mod saved;

use std::io::{self, Write};

use heapwise::prelude::*;
use heapwise::{Bytes, DeviceInfo, Residency};
use heapwise_models::{GeneratorOptions, MemoryPlan, MemoryTarget, PlannedWeight};
use serde_json::json;

use crate::arguments::{Common, Plan};
use crate::error::Result;
use crate::model::Model;
use crate::terminal;

const DEFAULT_CONTEXT: usize = 4096;
const BAR_CELLS: u64 = 40;
/// The marks of weights, cache, working memory and free memory.
const MARKS: [char; 4] = ['█', '▓', '▒', '·'];

pub fn run(arguments: &Plan, common: &Common) -> Result<()> {
    let (label, device) = match &arguments.devices {
        Some(file) => saved::device(file, &common.device)?,
        None => {
            let device = Device::open(&common.device, &common.device_options())?;
            (device.to_string(), device.info().clone())
        }
    };
    let model = Model::find(&arguments.model)?;
    let longest = DEFAULT_CONTEXT.min(model.config().max_positions);
    let mut generator = GeneratorOptions::new(arguments.context.map_or(longest, usize::from));
    generator.dtype = arguments.dtype.map(Into::into);
    model.config().check_prompt(&[0], generator.context)?;
    let mut target = MemoryTarget::new(&device, &generator);
    target.budget = common.budget;
    let plan = model.plan(target)?;

    let fits = plan.check();
    let printed = if common.json {
        let weight = |weight: &PlannedWeight| json!({"name": weight.name, "bytes": weight.bytes, "residency": weight.residency.to_string()});
        terminal::print_json(&json!({
            "device": label,
            "context": generator.context,
            "fits": fits.is_ok(),
            "weight_bytes": {
                "resident": plan.weight_bytes(Residency::Device),
                "host": plan.weight_bytes(Residency::Host),
            },
            "cache_bytes": plan.cache,
            "working_bytes": plan.working,
            "weights": plan.weights.iter().map(weight).collect::<Vec<_>>(),
        }))
    } else {
        let out = &mut io::stdout().lock();
        writeln!(out, "{label}, with a context of {} tokens", generator.context)
            .and_then(|()| print(out, &plan, &device))
    };
    // A closed pipe must not hide that it does not fit.
    fits?;
    Ok(printed?)
}

fn print(out: &mut impl Write, plan: &MemoryPlan, device: &DeviceInfo) -> io::Result<()> {
    let [resident, host] = [Residency::Device, Residency::Host].map(|r| plan.weight_bytes(r));
    let capacity = device.capacity(Residency::Device).or(plan.device_room);
    writeln!(out, "  device  {}", bar([resident, plan.cache, plan.working], capacity))?;
    if host > 0 {
        writeln!(out, "  host    {}", bar([host, 0, 0], plan.host_room))?;
    }
    let [weights, cache, working, _] = MARKS;
    writeln!(
        out,
        "  {weights} weights {}   {cache} cache {}   {working} activations and scratch {}",
        Bytes(resident + host),
        Bytes(plan.cache),
        Bytes(plan.working)
    )?;
    let groups = plan.weights.chunk_by(|first, second| group(first) == group(second));
    for run in groups.filter(|_| host > 0) {
        let bytes = |residency| {
            let there = run.iter().filter(|weight| weight.residency == residency);
            Bytes(there.map(|weight| weight.bytes).sum())
        };
        let (name, resident, host) =
            (group(&run[0]), bytes(Residency::Device), bytes(Residency::Host));
        writeln!(out, "  {name:<20}{resident:>10} on the device{host:>11} on the host")?;
    }
    if plan.check().is_ok() {
        let how = if host > 0 { "with some weights in host memory" } else { "on the device" };
        writeln!(out, "It fits, {how}.")?;
    }
    Ok(())
}

/// The layer that a weight belongs to, or else its own name.
fn group(weight: &PlannedWeight) -> &str {
    let name = weight.name.trim_end_matches(".weight");
    name.match_indices('.').nth(2).map_or(name, |(end, _)| &name[..end])
}

fn bar(parts: [u64; 3], capacity: Option<u64>) -> String {
    let used = parts.iter().sum::<u64>();
    let scale = u128::from(capacity.unwrap_or(0).max(used).max(1));
    let (mut cells, mut so_far) = (Vec::new(), 0);
    for (part, mark) in parts.into_iter().zip(MARKS) {
        so_far += u128::from(part);
        cells.resize((so_far * u128::from(BAR_CELLS)).div_ceil(scale) as usize, mark);
    }
    cells.resize(BAR_CELLS as usize, MARKS[3]);
    let of = capacity.map(|all| format!(" of {}", Bytes(all))).unwrap_or_default();
    format!("{}  {}{of}", String::from_iter(cells), Bytes(used))
}
