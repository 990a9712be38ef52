//! Sizes for people to read.

use std::fmt;

/// A number of bytes that prints in binary units, such as `256 MiB` or `15.6 GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = self.0.max(1).ilog2() / 10;
        let tenths = (self.0 as f64 / 1024f64.powi(power as i32) * 10.0).round();
        f.pad(&format!("{} {}", tenths / 10.0, UNITS[power as usize]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_print_in_the_largest_whole_unit() {
        let printed = [0, 1023, 1536, 256 << 20, 16_750_372_454, u64::MAX].map(Bytes);
        let expected = ["0 B", "1023 B", "1.5 KiB", "256 MiB", "15.6 GiB", "16 EiB"];
        assert_eq!(printed.map(|bytes| bytes.to_string()), expected);
    }
}
