//! Figures, and the ways to show them.

mod chart;
mod table;

use heapwise::KernelTime;
use serde::{Deserialize, Serialize};

pub use chart::chart;
pub use table::Table;

/// One measured row, ours or a peer's. A JSON array of them is what `--json` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Figure {
    /// `heapwise`, or the peer's name.
    pub engine: String,
    /// The API, such as `cuda`.
    pub device: String,
    /// The name of the GPU or CPU.
    pub hardware: String,
    /// The model, for work that depends on one.
    pub model: Option<String>,
    /// What was done.
    pub work: String,
    /// The unit of `median`.
    pub unit: Unit,
    /// The middle sample.
    pub median: f64,
    /// Half the range of the samples, as a share of their median.
    pub spread: f64,
    /// The bytes that the work must read and write each second, over the measured bandwidth.
    pub bandwidth_share: Option<f64>,
    /// The rate of its products.
    pub teraflops: Option<f64>,
    /// The kernels of one more run, if a profile was asked for.
    #[serde(skip)]
    pub profile: Vec<KernelTime>,
}

/// What a figure counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Unit {
    TokensPerSecond,
    GigabytesPerSecond,
    Microseconds,
    Seconds,
    Mebibytes,
    /// A share, in hundredths.
    Percent,
}

impl Unit {
    fn symbol(self) -> &'static str {
        match self {
            Self::TokensPerSecond => "tokens/s",
            Self::GigabytesPerSecond => "GB/s",
            Self::Microseconds => "µs",
            Self::Seconds => "s",
            Self::Mebibytes => "MiB",
            Self::Percent => "%",
        }
    }
}

impl Figure {
    /// The model and the work.
    fn title(&self) -> String {
        let work = &self.work;
        self.model.as_ref().map_or(work.clone(), |model| format!("{model}, {work}"))
    }

    /// The median, with at least three digits.
    fn number(&self) -> String {
        let decimals = [100.0, 10.0, 1.0].iter().filter(|&&limit| self.median < limit).count();
        format!("{:.decimals$}", self.median)
    }
}
