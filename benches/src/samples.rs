//! Repeated measurements of one quantity.

/// At least one measurement, in order of size.
#[derive(Clone, Debug)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn take<E>(count: usize, measure: impl FnMut() -> Result<f64, E>) -> Result<Self, E> {
        let values = std::iter::repeat_with(measure).take(count.max(1));
        let mut values = values.collect::<Result<Vec<_>, E>>()?;
        values.sort_by(f64::total_cmp);
        Ok(Self(values))
    }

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
