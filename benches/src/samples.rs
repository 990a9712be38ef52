//! Repeated measurements of one quantity.

use std::time::{Duration, Instant};

use crate::Result;

/// How often to measure.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    samples: usize,
    warm_up: Duration,
}

impl Effort {
    /// Takes `samples`, and at least one, after repeating the work for `warm_up`. An idle GPU may
    /// need a second of work to raise its clocks.
    pub fn new(samples: usize, warm_up: Duration) -> Self {
        Self { samples: samples.max(1), warm_up }
    }
}

/// At least one measurement, in order of size.
#[derive(Clone, Debug)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub(crate) fn take(effort: Effort, mut measure: impl FnMut() -> Result<f64>) -> Result<Self> {
        let start = Instant::now();
        while start.elapsed() < effort.warm_up {
            measure()?;
        }
        let mut values = (0..effort.samples).map(|_| measure()).collect::<Result<Vec<_>>>()?;
        values.sort_by(f64::total_cmp);
        Ok(Self(values))
    }

    /// The middle measurement.
    pub fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }

    /// Half the range of the measurements, as a share of their median.
    pub fn spread(&self) -> f64 {
        (self.0[self.0.len() - 1] - self.0[0]) / 2.0 / self.median()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_ignores_an_outlier_and_the_spread_shows_it() {
        let mut values = [12.0, 48.0, 4.0, 10.0].into_iter();
        let samples =
            Samples::take(Effort::new(4, Duration::ZERO), || Ok(values.next().unwrap())).unwrap();
        assert_eq!((samples.median(), samples.spread()), (11.0, 2.0));
    }
}
