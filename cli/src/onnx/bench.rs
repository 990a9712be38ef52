//! `heapwise bench --model` of an ONNX model, with its inputs and outputs on the device.

use std::time::{Duration, Instant};

use heapwise::onnx::{Model, Port, Session, SessionOptions};
use heapwise::prelude::*;
use heapwise_benches::{Figure, Samples, Suite, Unit};
use serde_json::json;

use super::decoder::Decoder;
use super::lengths::{Lengths, cache_options};
use crate::arguments::{Bench, Common};
use crate::error::{Error, Result};

/// About how long a sample of short runs lasts.
const SAMPLE: Duration = Duration::from_millis(100);
const PREFILL_TOKENS: usize = 512;
const DECODE_TOKENS: usize = 128;

/// One model on one device.
struct Timer<'a> {
    arguments: &'a Bench,
    model: &'a Model,
    lengths: &'a Lengths,
    device: Device,
}

pub fn figures(arguments: &Bench, common: &Common) -> Result<Vec<Figure>> {
    if arguments.dtype.is_some() || arguments.suites.iter().any(|suite| *suite != Suite::Model) {
        return Err(Error::Failed(
            "an ONNX model has only the suite `model`, and takes no --dtype".into(),
        ));
    }
    let model = Model::open(&arguments.model)?;
    let lengths = Lengths::new(&arguments.model, &model, &arguments.lengths, 1)?;
    let mut figures = Vec::new();
    for name in &common.device_names.0 {
        let device = Device::open(name, &common.device_options())?;
        let timer = Timer { arguments, model: &model, lengths: &lengths, device };
        figures.extend(match cache_options(&model) {
            Some(options) => timer.decoder(&options)?,
            None => timer.plain()?,
        });
    }
    Ok(figures)
}

/// Seeded floats, a mask that hides nothing, and 0 for other integers, which is a valid index.
fn example(device: &Device, lengths: &Lengths, port: &Port) -> Result<Tensor> {
    let (dtype, shape) = lengths.input_form(port)?;
    Ok(match dtype {
        _ if port.name.contains("mask") || dtype == DType::Bool => {
            Tensor::ones(device, dtype, &shape)?
        }
        _ if dtype.is_float() => Tensor::random_uniform(device, dtype, &shape, 0)?,
        _ => Tensor::zeros(device, dtype, &shape)?,
    })
}

impl Timer<'_> {
    fn plain(&self) -> Result<Vec<Figure>> {
        let mut session = Session::new(self.model, &self.device, &SessionOptions::default())?;
        let ports = self.model.inputs().iter();
        let inputs =
            ports.map(|port| Ok((port.name.as_str(), example(&self.device, self.lengths, port)?)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut run = || session.run(inputs.iter().map(|(name, tensor)| (*name, tensor)));
        for (name, value) in run()?.iter() {
            for tensor in value.tensors().iter().filter(|own| own.dtype().is_float()) {
                if tensor.isnan()?.any(.., false)?.to_vec::<bool>()? != [false] {
                    return Err(Error::Failed(format!("`{}` has NaN", super::printable(name))));
                }
            }
        }
        let work =
            inputs.first().map_or("run".into(), |(_, first)| format!("run on {:?}", first.shape()));
        Ok(Vec::from_iter(self.figure(&work, None, || Ok(run().map(drop)?))?))
    }

    fn decoder(&self, options: &SessionOptions) -> Result<Vec<Figure>> {
        let mut decoder =
            Decoder::new(Session::new(self.model, &self.device, options)?, self.lengths);
        decoder.check()?;
        let prompt = Tensor::zeros(&self.device, DType::I64, &[1, PREFILL_TOKENS])?;
        let prefill =
            self.figure(&format!("prefill {PREFILL_TOKENS}"), Some(PREFILL_TOKENS), || {
                decoder.prefill(&prompt).map(drop)
            })?;
        let decode =
            self.figure(&format!("decode {DECODE_TOKENS}"), Some(DECODE_TOKENS), || {
                decoder.decode(DECODE_TOKENS, |_, _| ())
            })?;
        Ok(prefill.into_iter().chain(decode).collect())
    }

    /// Times some work by the host's clock, unless `--only` leaves it out.
    fn figure(
        &self,
        work: &str,
        tokens: Option<usize>,
        mut run: impl FnMut() -> Result<()>,
    ) -> Result<Option<Figure>> {
        let Bench { warm_up, samples, profile, model, .. } = self.arguments;
        if !self.arguments.wants(work) {
            return Ok(None);
        }
        let mut seconds = |repeats: u32| -> Result<f64> {
            let start = Instant::now();
            (0..repeats).try_for_each(|_| run())?;
            self.device.wait()?;
            Ok(start.elapsed().as_secs_f64() / f64::from(repeats))
        };
        // The first run compiles, and the second records.
        let (mut shortest, start) = (seconds(2)?, Instant::now());
        while start.elapsed() < Duration::from_millis(warm_up.unwrap_or(1000)) {
            shortest = shortest.min(seconds(1)?);
        }
        let repeats = (SAMPLE.as_secs_f64() / shortest).clamp(1.0, 1000.0) as u32;
        let measure =
            || seconds(repeats).map(|own| tokens.map_or(own * 1e6, |tokens| tokens as f64 / own));
        let samples = Samples::take(samples.get(), measure)?;
        let row = json!({
            "engine": "heapwise",
            "device": self.device.info().backend,
            "hardware": self.device.info().name,
            "model": model.display().to_string(),
            "work": work,
            "unit": if tokens.is_some() { Unit::TokensPerSecond } else { Unit::Microseconds },
            "median": samples.median(),
            "spread": samples.spread(),
        });
        let mut figure: Figure =
            serde_json::from_value(row).map_err(|cause| Error::Failed(cause.to_string()))?;
        if profile.is_some() {
            self.device.start_profile();
            seconds(1)?;
            figure.profile = self.device.finish_profile();
        }
        Ok(Some(figure))
    }
}
