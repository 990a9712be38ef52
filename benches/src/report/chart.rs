//! Figures as an SVG bar chart, with a panel for each piece of work.

use svg::Document;
use svg::node::element::{Group, Rectangle, Text};

use super::Figure;

const PANEL_WIDTH: f64 = 430.0;
const LABEL_WIDTH: f64 = 130.0;
const LONGEST_BAR: f64 = 225.0;
const LINE: f64 = 20.0;
const MARGIN: f64 = 16.0;

/// The text of an SVG file. Each panel has its own scale, which starts at 0.
pub fn chart(figures: &[Figure]) -> String {
    let mut panels: Vec<Vec<&Figure>> = Vec::new();
    for figure in figures {
        let key = |figure: &Figure| (figure.title(), figure.unit);
        match panels.iter_mut().find(|panel| key(panel[0]) == key(figure)) {
            Some(panel) => panel.push(figure),
            None => panels.push(vec![figure]),
        }
    }
    let (mut drawn, mut top) = (Group::new(), MARGIN);
    for pair in panels.chunks_mut(2) {
        for (column, figures) in pair.iter_mut().enumerate() {
            figures.sort_by_key(|figure| &figure.device);
            let place = format!("translate({} {top})", MARGIN + column as f64 * PANEL_WIDTH);
            drawn = drawn.add(panel(figures).set("transform", place));
        }
        top += (pair.iter().map(Vec::len).max().unwrap_or(0) + 2) as f64 * LINE;
    }
    let width = 2.0 * (MARGIN + PANEL_WIDTH);
    let document = Document::new().set("viewBox", (0.0, 0.0, width, top));
    let document = document.set("font-family", "sans-serif").set("font-size", 12);
    let paper = Rectangle::new().set("width", width).set("height", top).set("fill", "white");
    document.add(paper).add(drawn).to_string() + "\n"
}

fn panel(figures: &[&Figure]) -> Group {
    let text = |x: f64, y: f64, words: String| Text::new(words).set("x", x).set("y", y + 12.0);
    let title = format!("{} ({})", figures[0].title(), figures[0].unit.symbol());
    let mut panel = Group::new().add(text(0.0, 0.0, title).set("font-weight", "bold"));
    let largest = figures.iter().map(|figure| figure.median).fold(f64::MIN_POSITIVE, f64::max);
    for (line, figure) in figures.iter().enumerate() {
        let y = (line + 1) as f64 * LINE;
        let length = (figure.median.max(0.0) / largest * LONGEST_BAR).round();
        let colour = if figure.engine == "heapwise" { "#1f6feb" } else { "#afb8c1" };
        let bar = Rectangle::new().set("x", LABEL_WIDTH).set("y", y).set("fill", colour);
        panel = panel
            .add(text(0.0, y, format!("{} {}", figure.engine, figure.device)))
            .add(bar.set("width", length).set("height", LINE - 4.0))
            .add(text(LABEL_WIDTH + length + 5.0, y, figure.number()));
    }
    panel
}
