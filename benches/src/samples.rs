//! Repeated measurements of one quantity.

use crate::Result;

/// At least one measurement, in order of size.
#[derive(Clone, Debug)]
pub struct Samples(Vec<f64>);

impl Samples {
    /// Measures `count` times, and at least once.
    pub(crate) fn take(count: usize, mut measure: impl FnMut() -> Result<f64>) -> Result<Self> {
        let mut values = (0..count.max(1)).map(|_| measure()).collect::<Result<Vec<_>>>()?;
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
        let samples = Samples::take(4, || Ok(values.next().unwrap())).unwrap();
        assert_eq!((samples.median(), samples.spread()), (11.0, 2.0));
    }
}
