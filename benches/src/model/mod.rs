//! Prefill and decode of a whole decoder, greedy sampling included.

mod check;
mod load;
mod replay;
mod serve;
mod work;

use heapwise::prelude::*;
use heapwise::{Bytes, DeviceKind};
use heapwise_models::{Decoder, MemoryTarget, ModelSource, Overflow};

use crate::meter::{Meter, Reading};
use crate::{Error, Result, Unit};
pub use check::References;
pub use load::{Saved, anonymous_bytes, load};
pub use serve::serve;
use work::Work;

pub fn resident(meter: &mut Meter, references: &mut References) {
    let sizes = &meter.settings.sizes;
    let works = [
        Work::prefill(sizes.prefill),
        Work::decode(sizes.decode, 0),
        Work { room: sizes.depth, ..Work::decode(sizes.decode, 0) },
        Work::decode(sizes.decode, sizes.depth),
        Work { batch: sizes.batch, ..Work::decode(sizes.decode, 0) },
    ];
    let device = meter.device.clone();
    rows(meter, references, &device, &works.map(|work| (work.to_string(), work)));
}

pub fn deep(meter: &mut Meter, references: &mut References) {
    let sizes = &meter.settings.sizes;
    let works = sizes.lengths().map(|depth| Work::decode(sizes.decode / 4, depth));
    let packed = Work { quantize_cache: true, ..Work::decode(sizes.decode / 4, sizes.depth) };
    let is_packable =
        meter.settings.model.1.config().head_dim.is_multiple_of(DType::Q8_0.block_len());
    let works = works.chain(is_packable.then_some(packed));
    let (device, works) = (meter.device.clone(), works.map(|work| (work.to_string(), work)));
    rows(meter, references, &device, &Vec::from_iter(works));
}

/// Runs under the device's budget if it was given one, and otherwise with room for half the weights.
pub fn overflow(meter: &mut Meter, references: &mut References) {
    let sizes = &meter.settings.sizes;
    let (prefill, decode) = (Work::prefill(sizes.prefill), Work::decode(sizes.decode / 8, 0));
    let (device, budget) = match cramped(meter, prefill) {
        Ok(cramped) => cramped,
        Err(error) => return meter.report(None, "overflow", Err(error)),
    };
    let routed = |overflow| Work { overflow, ..decode };
    let named = |(work, how): (Work, &str)| (format!("{work} in {budget}{how}"), work);
    let usual = [(prefill, ""), (decode, ""), (routed(Overflow::Link), ", by the link")];
    rows(meter, references, &device, &usual.map(named));
    // These place experts in another way.
    let with_cpu = [(routed(Overflow::Cpu), ", by the CPU"), (routed(Overflow::Both), ", by both")];
    rows(meter, references, &device, &with_cpu.map(named));

    let mut settings = meter.settings.clone();
    if let ModelSource::Random(config, _) = &mut settings.model.1
        && config.architecture() == "Qwen3Moe"
    {
        *config = config.clone().with_architecture(replay::Replayed);
        let works = [named((Work::decode(sizes.decode, 0), ", on simulated routes"))];
        rows(&mut meter.with_settings(&settings), &mut References::default(), &device, &works);
    }
}

fn cramped(meter: &Meter, largest: Work) -> Result<(Device, Bytes)> {
    if meter.device.info().kind == DeviceKind::Cpu {
        return Err(Error::Skipped("a CPU has no other memory"));
    }
    let target = [MemoryTarget::of(&meter.device)];
    let plan = meter.settings.model.1.plan(&target, &largest.options(meter.dtype()))?;
    let weights: u64 = plan.weights.iter().map(|weight| weight.bytes).sum();
    let room = plan.devices[0].cache + plan.devices[0].working;
    let mut options = meter.options.clone();
    let budget = *options.budget.get_or_insert(weights / 2 + room);
    Ok((meter.reopen(&options)?, Bytes(budget)))
}

/// Loads the model once, with room for the work that has the largest cache, if any row is wanted.
fn rows(meter: &mut Meter, references: &mut References, device: &Device, works: &[(String, Work)]) {
    let settings = meter.settings;
    let works = Vec::from_iter(works.iter().filter(|(name, _)| settings.wants(name)));
    let fits = |work: &Work| work.context() <= settings.model.1.config().max_context();
    let fitting = works.iter().map(|(_, work)| work).filter(|work| fits(work));
    let largest = fitting.max_by_key(|work| work.batch * work.context());
    let load = |work: &Work| settings.model.1.load(device, &work.options(meter.dtype()), |_| {});
    let decoder: Option<Decoder> = match largest.map(load).transpose() {
        Ok(decoder) => decoder,
        Err(error) => return meter.report(None, "load", Err(error.into())),
    };
    for (name, work) in works {
        let mut hit_rate = None;
        meter.model_row(name, |meter| match &decoder {
            Some(decoder) if fits(work) => {
                let reading;
                (reading, hit_rate) = work.measure(meter, decoder, references)?;
                Ok(reading)
            }
            _ => Err(Error::Skipped("the model's context is shorter")),
        });
        if let Some(rate) = hit_rate {
            let (model, name) =
                (settings.model.0.clone(), format!("{name}, expert cache hit rate"));
            meter.report(Some(model), &name, Ok(Reading::once(Unit::Percent, 100.0 * rate)));
        }
    }
}
