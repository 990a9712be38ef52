//! Single ops: large ones, the steps of a decoder, and those of other models.

mod chain;
mod data;
mod decoder;
mod general;
mod large;

use heapwise::nn::Mask;
use heapwise::prelude::*;
use heapwise_models::ModelSource;

use crate::meter::{Meter, Reading};
use crate::{Result, Unit, open_reference};
use data::Operand;

pub fn large(meter: &mut Meter) {
    for step in large::steps(meter.settings, meter.dtype()) {
        meter.row(&step.name, |meter| step.measure(meter));
    }
}

pub fn general(meter: &mut Meter) {
    for step in general::steps(meter.settings, meter.dtype()) {
        meter.row(&step.name, |meter| step.measure(meter));
    }
}

pub fn of_decoder(meter: &mut Meter) {
    let (source, sizes) = (&meter.settings.model.1, &meter.settings.sizes);
    let weights = if let ModelSource::Random(_, dtype) = source { *dtype } else { meter.dtype() };
    for step in decoder::steps(source.config(), meter.dtype(), weights, sizes) {
        meter.model_row(&step.name, |meter| step.measure(meter));
    }
}

pub fn attention_memory(meter: &mut Meter) {
    for tokens in meter.settings.sizes.lengths() {
        let work = format!("peak memory of attention over {tokens}");
        meter.model_row(&work, |meter| peak_of_attention(meter, tokens));
    }
}

/// All that a device holds for causal attention over so many tokens at once, operands included.
fn peak_of_attention(meter: &Meter, tokens: usize) -> Result<Reading> {
    let config = meter.settings.model.1.config();
    let operands = [config.heads, config.kv_heads, config.kv_heads].map(|heads| {
        Operand::random(meter.dtype(), &[1, tokens, heads, config.head_dim], 0.0, 1.0)
    });
    let attend_from = |device: &Device, first: usize| {
        let qkv = data::upload(device, &operands, 0, 1)?;
        let q = qkv[0].narrow(1, first, tokens - first)?;
        let out = nn::attention(&q, &qkv[1], &qkv[2], Mask::Causal, config.attention_scale())?;
        Result::Ok(out.narrow(1, tokens - first - 1, 1)?)
    };
    let device = meter.reopen(&meter.options)?;
    let last = attend_from(&device, 0)?;
    let peak = device.memory().device.peak;
    chain::compare(&last, &attend_from(&open_reference(&device)?, tokens - 1)?, last.dtype())?;
    Ok(Reading::once(Unit::Mebibytes, peak as f64 / f64::from(1 << 20)))
}
