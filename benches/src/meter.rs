//! Turns repeated work on one device into figures.

use std::time::Instant;

use heapwise::KernelTime;
use heapwise::prelude::*;

use crate::samples::Samples;
use crate::{Figure, Result, Settings, Unit};

/// Takes the name of each row, and its figure or why it has none.
pub type Report<'a> = dyn FnMut(&str, Result<Figure>) + 'a;

pub struct Meter<'a, 'r> {
    pub settings: &'a Settings,
    pub device: Device,
    pub options: DeviceOptions,
    /// The bytes a second at which the device reads its memory.
    pub bandwidth: Option<f64>,
    report: &'a mut Report<'r>,
}

/// A figure before it is named.
pub struct Reading {
    pub unit: Unit,
    pub median: f64,
    pub spread: f64,
    /// The seconds of one sample, in which it moves `bytes` of device memory and does `flops`.
    seconds: f64,
    bytes: Option<u64>,
    flops: Option<u64>,
    pub profile: Vec<KernelTime>,
}

impl<'a, 'r> Meter<'a, 'r> {
    pub fn open(
        name: &str,
        options: &DeviceOptions,
        settings: &'a Settings,
        report: &'a mut Report<'r>,
    ) -> Result<Self> {
        let device = Device::open(name, options)?;
        Ok(Self { settings, device, options: options.clone(), bandwidth: None, report })
    }

    /// The same device and report, with other settings.
    pub fn with_settings<'b>(&'b mut self, settings: &'b Settings) -> Meter<'b, 'r> {
        let (device, options) = (self.device.clone(), self.options.clone());
        Meter { settings, device, options, bandwidth: self.bandwidth, report: self.report }
    }

    /// The same device, with nothing in its pool and no peak.
    pub fn reopen(&self, options: &DeviceOptions) -> Result<Device> {
        Ok(Device::open(&self.device.info().id(), options)?)
    }

    pub fn dtype(&self) -> DType {
        let fastest = self.device.info().fast_dtypes.first().copied();
        self.settings.dtype.or(fastest).unwrap_or(DType::F32)
    }

    /// Measures and reports a row, if it is wanted.
    pub fn row(&mut self, work: &str, measure: impl FnOnce(&Self) -> Result<Reading>) {
        if self.settings.wants(work) {
            let reading = measure(self);
            self.report(None, work, reading);
        }
    }

    /// As [`row`](Self::row), for work that depends on the model.
    pub fn model_row(&mut self, work: &str, measure: impl FnOnce(&Self) -> Result<Reading>) {
        if self.settings.wants(work) {
            let reading = measure(self);
            self.report(Some(self.settings.model.0.clone()), work, reading);
        }
    }

    pub fn report(&mut self, model: Option<String>, work: &str, reading: Result<Reading>) {
        let figure = reading.map(|reading| {
            let rate = |amount: Option<u64>| Some(amount? as f64 / reading.seconds);
            Figure {
                engine: "heapwise".into(),
                device: self.device.info().backend.into(),
                hardware: self.device.info().name.clone(),
                model,
                work: work.into(),
                unit: reading.unit,
                median: reading.median,
                spread: reading.spread,
                bandwidth_share: rate(reading.bytes).zip(self.bandwidth).map(|(a, b)| a / b),
                teraflops: rate(reading.flops).map(|flops| flops / 1e12),
                profile: reading.profile,
            }
        });
        (self.report)(work, figure);
    }

    /// Warms up, and samples work on `device` that gives its own seconds.
    pub fn time(
        &self,
        device: &Device,
        mut seconds: impl FnMut() -> Result<f64>,
    ) -> Result<Reading> {
        let start = Instant::now();
        while start.elapsed() < self.settings.warm_up {
            seconds()?;
        }
        let samples = Samples::take(self.settings.samples, &mut seconds)?;
        let (median, spread) = (samples.median(), samples.spread());
        let mut reading =
            Reading { spread, seconds: median, ..Reading::once(Unit::Seconds, median) };
        if self.settings.profile {
            device.start_profile();
            let ran = seconds();
            reading.profile = device.finish_profile();
            ran?;
        }
        Ok(reading)
    }
}

impl Reading {
    pub fn once(unit: Unit, median: f64) -> Self {
        let profile = Vec::new();
        Self { unit, median, spread: 0.0, seconds: 0.0, bytes: None, flops: None, profile }
    }

    pub fn in_microseconds(self) -> Self {
        Self { unit: Unit::Microseconds, median: self.seconds * 1e6, ..self }
    }

    pub fn in_tokens(self, tokens: usize) -> Self {
        Self { unit: Unit::TokensPerSecond, median: tokens as f64 / self.seconds, ..self }
    }

    pub fn in_bytes(self, bytes: u64) -> Self {
        Self { unit: Unit::GigabytesPerSecond, median: bytes as f64 / 1e9 / self.seconds, ..self }
    }

    /// Says how many bytes of device memory a sample must read and write, and its products' flops.
    pub fn doing(self, bytes: u64, flops: u64) -> Self {
        Self { bytes: Some(bytes), flops: (flops > 0).then_some(flops), ..self }
    }
}

/// The seconds that `work` takes, until `device` has finished it.
pub fn seconds_of(device: &Device, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    device.wait()?;
    Ok(start.elapsed().as_secs_f64())
}
