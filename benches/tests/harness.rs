//! Every suite, at sizes small enough for a test.

use std::time::Duration;

use heapwise::prelude::*;
use heapwise_benches::{Figure, Harness, Settings, Suite, Table, chart};
use serde_json::json;

fn run(suites: &[Suite], change: impl FnOnce(&mut Settings)) -> (Vec<Figure>, Vec<String>) {
    let mut settings = Settings::small();
    (settings.samples, settings.warm_up) = (1, Duration::ZERO);
    change(&mut settings);
    let (mut figures, mut skipped) = (Vec::new(), Vec::new());
    let mut report = |work: &str, figure: heapwise_benches::Result<Figure>| match figure {
        Ok(figure) => figures.push(figure),
        Err(error) if error.is_skip() => skipped.push(work.to_owned()),
        Err(error) => panic!("{work}: {error}"),
    };
    Harness::new(settings).run("cpu", &DeviceOptions::default(), suites, &mut report).unwrap();
    (figures, skipped)
}

#[test]
fn every_row_passes_its_check_or_needs_a_gpu() {
    let (figures, mut skipped) = run(Suite::ALL, |_| {});
    skipped.retain(|work| cfg!(target_os = "linux") || !work.starts_with("host memory"));
    skipped.retain(|work| !work.starts_with("the driver's memory"));
    assert_eq!(skipped, ["host weights, read in place", "host weights, copied", "overflow"]);
    assert!(figures.iter().all(|figure| figure.median.is_finite()));
    let matvecs = figures.iter().filter(|figure| figure.work.starts_with("matvec"));
    assert_eq!(matvecs.count(), 3 + DType::QUANTIZED.len());
    let decode = figures.iter().find(|figure| figure.work == "decode 8 alone").unwrap();
    assert!(decode.bandwidth_share.unwrap() > 0.0);
}

#[test]
fn each_step_of_a_decoder_is_one_kernel() {
    let (figures, _) = run(&[Suite::Steps], |settings| settings.profile = true);
    for Figure { work, profile, .. } in &figures[1..] {
        // A draw with noise first makes its keys.
        let wanted = if work.ends_with("temperature 0.8") { 2 } else { 1 };
        let steps = std::collections::HashSet::<_>::from_iter(profile.iter().map(|time| time.step));
        assert_eq!(steps.len(), wanted, "{work}");
    }
}

#[test]
fn a_peers_names_stay_text_and_its_bars_are_to_scale() {
    let figure = |engine: &str, median: f64| {
        let row = json!({"engine": engine, "device": "cpu", "hardware": "", "work": "a < b",
            "unit": "tokens_per_second", "median": median, "spread": 0.1});
        serde_json::from_value::<Figure>(row).unwrap()
    };
    let figures = [figure("heapwise", 300.0), figure("<script>", 100.0)];
    let svg = chart(&figures);
    assert!(svg.contains("&lt;script&gt;") && !svg.contains("<script>"), "{svg}");
    assert!(svg.contains(r#"width="225""#) && svg.contains(r#"width="75""#), "{svg}");
    assert!(Table::default().row(&figures[0]).ends_with("300 tokens/s  ±10.0%\n"));
}
