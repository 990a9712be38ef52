//! Sizes for people to read.

use std::fmt;

/// A number of bytes that prints in binary units, such as `256 MiB` or `15.6 GiB`. The alternate
/// form, `{:#}`, adds the exact count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = self.0.max(1).ilog2() / 10;
        let tenths = (self.0 as f64 / 1024f64.powi(power as i32) * 10.0).round();
        let rounded = format!("{} {}", tenths / 10.0, UNITS[power as usize]);
        if !f.alternate() || power == 0 {
            return f.pad(&rounded);
        }
        let (mut exact, digits) = (String::new(), self.0.to_string());
        for (place, digit) in digits.chars().enumerate() {
            exact.extend((place > 0 && (digits.len() - place) % 3 == 0).then_some(','));
            exact.push(digit);
        }
        f.pad(&format!("{rounded} ({exact} bytes)"))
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

    #[test]
    fn the_alternate_form_is_exact() {
        let printed = [999, 1024, 512 << 20].map(|bytes| format!("{:#}", Bytes(bytes)));
        assert_eq!(printed, ["999 B", "1 KiB (1,024 bytes)", "512 MiB (536,870,912 bytes)"]);
    }
}
