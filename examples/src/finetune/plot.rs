//! The loss of each step, as an SVG.

use std::path::Path;

use heapwise_examples::Result;
use plotters::prelude::*;

pub fn losses(path: &Path, losses: &[f32]) -> Result<()> {
    let area = SVGBackend::new(path, (720, 400)).into_drawing_area();
    area.fill(&WHITE)?;
    let top = losses.iter().fold(f32::EPSILON, |top, loss| top.max(*loss));
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(40)
        .y_label_area_size(56)
        .build_cartesian_2d(1..losses.len().max(2), 0.0..1.05 * top)?;
    chart.configure_mesh().max_light_lines(1).x_desc("Step").y_desc("Loss").draw()?;
    chart.draw_series(LineSeries::new((1..).zip(losses.iter().copied()), BLUE.stroke_width(2)))?;
    Ok(area.present()?)
}
