//! Draws the chart of speedups from the tables of docs/performance.md.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};

/// How the header of a table from `cargo xtask bench --peers` starts.
const HEADER: &str = "| workload | doppio, ms |";

/// The label and the colour of each of a workload's bars.
const SERIES: [(&str, &str); 2] = [("1 thread", "#6f4e37"), ("2 threads", "#c49a6c")];

const WIDTH: usize = 720;
/// Where the bars start, and the length of the longest.
const LEFT: f64 = 150.0;
const LONGEST: f64 = 510.0;
const TOP: usize = 56;
const BAR_HEIGHT: usize = 11;
const ROW_HEIGHT: usize = 29;

struct Row<'a> {
    workload: &'a str,
    /// Over the fastest peer, for each of [`SERIES`].
    speedups: [f64; 2],
}

impl<'a> Row<'a> {
    /// Reads a line such as `| bert | 250 / 130 |  | 1.20x / 1.31x | 1.15x / 1.40x |  |`.
    fn parse(line: &'a str) -> Result<Self> {
        let mut cells = line.trim_matches('|').split('|').map(str::trim);
        let workload = cells.next().unwrap_or_default();
        let is_plain = workload.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        ensure!(is_plain, "a workload's name may have only letters, digits and `_`");
        let mut speedups = [f64::INFINITY; 2];
        for peer in cells.skip(1).filter(|cell| !cell.is_empty()) {
            for (least, figure) in speedups.iter_mut().zip(peer.split(" / ")) {
                *least = least.min(figure.trim_end_matches('x').parse()?);
            }
        }
        ensure!(speedups.iter().all(|speedup| speedup.is_finite()), "a speedup is missing");
        Ok(Self { workload, speedups })
    }
}

fn rows(page: &str) -> Result<Vec<Row<'_>>> {
    let tables = page.split("\n\n").filter(|paragraph| paragraph.starts_with(HEADER));
    let lines = tables.flat_map(|table| table.lines().skip(2));
    lines.map(|line| Row::parse(line).with_context(|| format!("in the row {line}"))).collect()
}

/// An SVG picture with a pair of bars for each workload of `page`.
pub(super) fn draw(page: &str) -> Result<String> {
    let rows = rows(page)?;
    let most = rows.iter().flat_map(|row| row.speedups).fold(1.0, f64::max);
    let end_of = |speedup: f64| (LEFT + speedup / most * LONGEST).round();
    let bottom = TOP + rows.len() * ROW_HEIGHT;
    let height = bottom + 26;

    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12">
<!-- {} -->
<rect width="100%" height="100%" fill="white"/>
<text x="{LEFT}" y="20" font-size="14" font-weight="bold">Speedup over the fastest peer</text>
"#,
        super::NOTICE
    );
    for ((label, colour), x) in SERIES.into_iter().zip([LEFT, LEFT + 100.0]) {
        writeln!(svg, r#"<path d="M{x} 38h14" stroke="{colour}" stroke-width="{BAR_HEIGHT}"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="42">{label}</text>"#, x + 20.0)?;
    }
    for (row, top) in rows.iter().zip((TOP..).step_by(ROW_HEIGHT)) {
        let (x, y) = (LEFT - 8.0, top + BAR_HEIGHT + 4);
        writeln!(svg, r#"<text x="{x}" y="{y}" text-anchor="end">{}</text>"#, row.workload)?;
        for (index, (speedup, (_, colour))) in row.speedups.into_iter().zip(SERIES).enumerate() {
            let (end, y) = (end_of(speedup), top + index * BAR_HEIGHT + BAR_HEIGHT / 2);
            let bar = format!("M{LEFT} {y}H{end}");
            writeln!(svg, r#"<path d="{bar}" stroke="{colour}" stroke-width="{BAR_HEIGHT}"/>"#)?;
            let (x, y) = (end + 5.0, y + 4);
            writeln!(svg, r#"<text x="{x}" y="{y}" font-size="10">{speedup:.2}x</text>"#)?;
        }
    }
    let (even, y) = (end_of(1.0), bottom + 14);
    writeln!(
        svg,
        r#"<path d="M{even} {}V{bottom}" stroke="black" stroke-dasharray="3"/>"#,
        TOP - 4
    )?;
    writeln!(svg, r#"<text x="{even}" y="{y}" text-anchor="middle">the peer's speed</text>"#)?;
    Ok(svg + "</svg>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_shows_the_speedup_over_the_fastest_peer() {
        let row = Row::parse("| bert | 0.5 / 0.3 |  | 1.20x / 1.31x | 1.15x / 1.40x |  |").unwrap();
        assert_eq!((row.workload, row.speedups), ("bert", [1.15, 1.31]));
        assert!(Row::parse("| bert | 0.5 |  | 1.20x |").is_err());
    }
}
