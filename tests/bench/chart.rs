//! SVG charts for the docs: a table as panels of bars, or series as lines.

use crate::table::{Table, readable};

const COLOURS: [&str; 6] = ["#0b6bcb", "#d9730d", "#2e8b57", "#8e44ad", "#c0392b", "#5f6b76"];
const PEER_COLOUR: &str = "#a9b2bc";
const MARGIN: f64 = 16.0;

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{content}</text>\n")
}

/// On white, so that it reads the same on a dark page.
fn document(width: f64, height: f64, title: &str, body: &str) -> String {
    let width = width.max(2.0 * MARGIN + 8.5 * title.len() as f64);
    let title = text(MARGIN, 26.0, r#"font-size="15" font-weight="bold""#, title);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"sans-serif\" font-size=\"12\" fill=\"#1f2328\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{title}{body}</svg>\n"
    )
}

/// A panel for each column, and in it a bar for each row.
pub fn bars(title: &str, table: &Table) -> String {
    const LABELS: f64 = 170.0;
    const PANEL: f64 = 190.0;
    const LONGEST_BAR: f64 = 115.0;
    let row_top = |row: usize| 64.0 + 24.0 * row as f64;
    let mut body = String::new();
    for (index, row) in table.rows.iter().enumerate() {
        body += &text(LABELS - 10.0, row_top(index) + 13.0, r#"text-anchor="end""#, &row.label);
    }
    for (column, figure) in table.columns().iter().enumerate() {
        let left = LABELS + PANEL * column as f64;
        let values = table.rows.iter().map(|row| row.outcome.figures[column].value);
        let largest = values.clone().fold(f64::MIN_POSITIVE, f64::max);
        body += &text(left, 54.0, r#"font-weight="bold""#, figure.name);
        for (index, value) in values.enumerate() {
            let (top, width) = (row_top(index), (value / largest * LONGEST_BAR).max(1.0));
            let colour = if table.rows[index].is_peer { PEER_COLOUR } else { COLOURS[0] };
            body += &format!("<rect x=\"{left}\" y=\"{top}\" width=\"{width:.1}\" height=\"17\" fill=\"{colour}\"/>\n");
            body += &text(left + width + 5.0, top + 13.0, "", &readable(value));
        }
    }
    document(LABELS + PANEL * table.columns().len() as f64, row_top(table.rows.len()) + MARGIN, title, &body)
}

pub struct Series {
    pub label: String,
    pub points: Vec<(f64, f64)>,
}

const TICKS: u32 = 5;

/// A round end for an axis that starts at zero and must reach every value.
fn axis_end(values: impl Iterator<Item = f64>) -> f64 {
    let least_step = values.fold(1e-9, f64::max) / f64::from(TICKS);
    let magnitude = 10f64.powf(least_step.log10().floor());
    let step = [1.0, 2.0, 4.0, 5.0].into_iter().find(|step| step * magnitude >= least_step).unwrap_or(10.0);
    step * magnitude * f64::from(TICKS)
}

fn tick_label(value: f64) -> String {
    let label = readable(value);
    if label.contains('.') { label.trim_end_matches('0').trim_end_matches('.').to_owned() } else { label }
}

pub fn lines(title: &str, x_name: &str, y_name: &str, series: &[Series]) -> String {
    const LEFT: f64 = 76.0;
    const RIGHT: f64 = 576.0;
    const TOP: f64 = 66.0;
    const BOTTOM: f64 = 306.0;
    let points = || series.iter().flat_map(|series| &series.points);
    let (x_end, y_end) = (axis_end(points().map(|point| point.0)), axis_end(points().map(|point| point.1)));
    let place = |x: f64, y: f64| (LEFT + (RIGHT - LEFT) * x / x_end, BOTTOM - (BOTTOM - TOP) * y / y_end);

    let mut body = text(MARGIN, TOP - 16.0, "", y_name);
    body += &text((LEFT + RIGHT) / 2.0, BOTTOM + 38.0, r#"text-anchor="middle""#, x_name);
    for part in (0..=TICKS).map(|tick| f64::from(tick) / f64::from(TICKS)) {
        let (x, y) = place(x_end * part, y_end * part);
        body += &format!("<path d=\"M{LEFT} {y:.1}H{RIGHT}\" stroke=\"#dde1e5\"/>\n");
        body += &text(LEFT - 6.0, y + 4.0, r#"text-anchor="end""#, &tick_label(y_end * part));
        body += &text(x, BOTTOM + 18.0, r#"text-anchor="middle""#, &tick_label(x_end * part));
    }
    for (index, (series, colour)) in series.iter().zip(COLOURS.iter().cycle()).enumerate() {
        let placed = series.points.iter().map(|&(x, y)| place(x, y));
        let path = placed.map(|(x, y)| format!("{x:.1},{y:.1}")).collect::<Vec<_>>().join(" ");
        body += &format!("<polyline points=\"{path}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"2\"/>\n");
        let style = format!("fill=\"{colour}\" font-weight=\"bold\"");
        body += &text(RIGHT + MARGIN, TOP + 4.0 + 20.0 * index as f64, &style, &series.label);
    }
    document(RIGHT + 200.0, BOTTOM + 38.0 + MARGIN, title, &body)
}
