//! Repeated measurements of one quantity.

/// At least one measurement, in order of size.
#[derive(Clone, Debug)]
pub struct Samples(Vec<f64>);

impl Samples {
    /// Measures `count` times, or once if that is 0.
    pub fn take<E>(count: usize, mut measure: impl FnMut() -> Result<f64, E>) -> Result<Self, E> {
        Self::interleaved(count, || Ok([measure()?])).map(|[samples]| samples)
    }

    /// The same for quantities that are measured in turn, so that any drift touches all alike.
    pub fn interleaved<E, const N: usize>(
        count: usize,
        measure: impl FnMut() -> Result<[f64; N], E>,
    ) -> Result<[Self; N], E> {
        let rounds = std::iter::repeat_with(measure).take(count.max(1));
        let rounds = rounds.collect::<Result<Vec<_>, E>>()?;
        Ok(std::array::from_fn(|at| {
            let mut values = Vec::from_iter(rounds.iter().map(|round| round[at]));
            values.sort_by(f64::total_cmp);
            Self(values)
        }))
    }

    /// The middle measurement, or the mean of the two there.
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
        let samples = Samples::take(4, || values.next().ok_or(())).unwrap();
        assert_eq!((samples.median(), samples.spread()), (11.0, 2.0));
    }
}
