//! Draws each row's speed against its best baseline, as SVG.

use crate::row::three_digits;
use crate::{Row, Target};

const WIDTH: f64 = 920.0;
const LABELS_WIDTH: f64 = 400.0;
const BARS_WIDTH: f64 = 450.0;
const TOP: f64 = 56.0;
const ROW_HEIGHT: f64 = 24.0;

/// Bars on a logarithmic axis, starting from "as fast as the baseline".
///
/// Only rows that compare twinat with another program are drawn.
pub fn svg(rows: &[Row]) -> String {
    let compared = rows.iter().filter(|row| !matches!(row.target, Target::Growth(_)));
    let bars: Vec<_> = compared.filter_map(|row| Some((row, row.speedup()?))).collect();
    let plotted_values = || bars.iter().flat_map(|&(row, speedup)| row.needed_speedup().into_iter().chain([speedup]));
    let low = plotted_values().fold(0.5, f64::min).log2().floor();
    let high = plotted_values().fold(2.0, f64::max).log2().ceil();
    let x = |speedup: f64| (LABELS_WIDTH + BARS_WIDTH * (speedup.log2() - low) / (high - low)).round();
    let bottom = TOP + ROW_HEIGHT * bars.len() as f64;

    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {}" font-family="sans-serif" font-size="12">"#,
            bottom + 30.0
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        text(
            12.0,
            22.0,
            "start",
            "twinat's speed against the best baseline. Further right is faster, and 0.5x is twice the cost.",
        ),
        text(12.0, 40.0, "start", "A black mark is the target. Blue met it, orange missed it, grey has none."),
    ];
    for power in low as i32..=high as i32 {
        let (tick, colour) = (2f64.powi(power), if power == 0 { "#555" } else { "#ddd" });
        parts.push(format!(r#"<path d="M{} {TOP}V{bottom}" stroke="{colour}"/>"#, x(tick)));
        parts.push(text(x(tick), bottom + 18.0, "middle", &format!("{tick}x")));
    }
    for (index, &(row, speedup)) in bars.iter().enumerate() {
        let y = TOP + ROW_HEIGHT * (index as f64 + 0.5);
        let colour = row.met().map_or("#999", |met| if met { "#2b6cb0" } else { "#dd6b20" });
        parts.push(text(LABELS_WIDTH - 10.0, y + 4.0, "end", &row.work));
        parts.push(format!(r#"<path d="M{} {y}H{}" stroke="{colour}" stroke-width="14"/>"#, x(1.0), x(speedup)));
        if let Some(target) = row.needed_speedup() {
            parts.push(format!(r#"<path d="M{} {}v20" stroke="black" stroke-width="2"/>"#, x(target), y - 10.0));
        }
        parts.push(text(WIDTH - 12.0, y + 4.0, "end", &format!("{}x", three_digits(speedup))));
    }
    parts.join("\n") + "\n</svg>\n"
}

fn text(x: f64, y: f64, anchor: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{content}</text>"#)
}
