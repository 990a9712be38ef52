//! Figures as lines of text.

use super::Figure;

/// Gives each figure's line as it comes, under a heading wherever the engine or device changes.
#[derive(Debug, Default)]
pub struct Table {
    heading: String,
}

impl Table {
    /// The text for the next figure, which ends in a line break.
    pub fn row(&mut self, figure: &Figure) -> String {
        let Figure { engine, device, hardware, unit, spread, .. } = figure;
        let heading = format!("{engine} on {device} ({hardware})");
        let mut text = String::new();
        if heading != self.heading {
            let columns = "median           spread  of bandwidth  TFLOP/s";
            text = format!("\n{heading:<66}{columns}\n");
            self.heading = heading;
        }
        let share = figure.bandwidth_share.map(|share| format!("{:.0}%", share * 100.0));
        let teraflops = figure.teraflops.map(|rate| format!("{rate:.2}"));
        let line = format!(
            "{:<62}{:>10} {:<9}{:>7}{:>14}{:>9}",
            figure.title(),
            figure.number(),
            unit.symbol(),
            format!("±{:.1}%", spread * 100.0),
            share.unwrap_or_default(),
            teraflops.unwrap_or_default(),
        );
        text + line.trim_end() + "\n"
    }
}
