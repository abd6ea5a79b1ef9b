//! Drawing `top`. From top to bottom it follows a message: senders and inputs, queues, outputs.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, RenderDirection, Row, Sparkline, Table};
use ringlog_ipc::OutputState;
use ringlog_ipc::status::{DaemonState, QueueStatus};

use super::View;
use crate::status::headline;
use crate::text::{safe, size};

const BAR_CELLS: usize = 12;
/// Two borders and the headings.
const TRIM: usize = 3;
const MIN_SENDERS: usize = 5;
/// Below this, the panels of a row have no room side by side, and the processes are left out.
const WIDE: u16 = 110;

/// A heading that starts with `>` is for a column aligned to the right.
struct Panel {
    title: &'static str,
    headings: &'static [&'static str],
    rows: Vec<Vec<Line<'static>>>,
}

pub fn draw(frame: &mut Frame, view: &View) {
    let (status, is_wide) = (&view.status, frame.area().width >= WIDE);
    let [head, graph, body] =
        Layout::vertical([Length(2), Length(frame.area().height / 12), Fill(1)]).areas(frame.area());
    draw_head(frame, head, view);
    let graph_line = Sparkline::default().data(view.history.iter().copied()).direction(RenderDirection::RightToLeft);
    frame.render_widget(graph_line.fg(Color::Cyan), graph);
    let middle_rows = status.queues.len().max(if is_wide { status.processes.len() } else { 0 });
    let heights = share(body.height, [status.inputs.len().max(MIN_SENDERS), middle_rows, status.outputs.len()]);
    let [top, middle, bottom] = Layout::vertical(heights.map(Length)).areas(body);
    let [left, right] = Layout::horizontal([Fill(1), Fill(1)]).areas(top);
    senders(view).draw(frame, left, view.scroll);
    inputs(view).draw(frame, right, view.scroll);
    let [left, right] = Layout::horizontal([Fill(1), Length(if is_wide { 42 } else { 0 })]).areas(middle);
    queues(view).draw(frame, left, view.scroll);
    processes(view).draw(frame, right, view.scroll);
    outputs(view).draw(frame, bottom, view.scroll);
}

/// Heights that give each panel a row in turn until it has all that it wants. The first gets what is left over.
fn share(height: u16, wanted: [usize; 3]) -> [u16; 3] {
    let (mut heights, mut left) = ([0; 3], height);
    for row in 0..usize::from(height) {
        for (height, _) in heights.iter_mut().zip(wanted).filter(|(_, rows)| row < rows + TRIM) {
            (*height, left) = (*height + left.min(1), left.saturating_sub(1));
        }
    }
    heights[0] += left;
    heights
}

fn draw_head(frame: &mut Frame, area: Rect, view: &View) {
    let [first, second] = Layout::vertical([Length(1); 2]).areas(area);
    let is_well = matches!(view.status.state, DaemonState::Running | DaemonState::Reloading);
    let title = Span::from(headline(&view.status)).bold();
    frame.render_widget(Line::from("q quits, ↑↓ scroll").dim().right_aligned(), second);
    frame.render_widget(if is_well { title } else { title.red() }, first);
    let flow = format!("{}/s in, {}/s out", short(view.received()), short(view.written()));
    let refusal = view.status.refusal.as_ref().map_or("", |_| "  the latest reload was refused");
    frame.render_widget(Line::from(vec![flow.cyan(), refusal.yellow()]), second);
}

fn senders(view: &View) -> Panel {
    let title = "Loudest senders";
    if let Some(error) = &view.sampling_error {
        return Panel { title, headings: &["NO SAMPLE"], rows: vec![vec![error.clone().into()]] };
    }
    let total: f64 = view.received().max(view.senders.iter().map(|(_, per_second)| per_second).sum());
    let rows = view.senders.iter().map(|(sender, per_second)| {
        let [who, app, input] = sender.cells().map(Line::from);
        vec![rate(*per_second), format!("{:.0}%", 100.0 * per_second / total).into(), who, app, input]
    });
    Panel { title, headings: &[">PER SEC", ">SHARE", "FROM", "APP", "INPUT"], rows: rows.collect() }
}

fn inputs(view: &View) -> Panel {
    let rows = view.status.inputs.iter().map(|(name, input)| {
        let received = rate(view.rate(|status| Some(status.inputs.get(name)?.received)));
        let (total, connections) = (short(input.received as f64).into(), input.connections.to_string().into());
        let dropped = alarming(input.dropped.saturating_add(input.kernel_dropped));
        vec![name.clone().into(), received, dropped, total, connections]
    });
    Panel { title: "Inputs", headings: &["NAME", ">PER SEC", ">DROPPED", ">TOTAL", ">CONNS"], rows: rows.collect() }
}

fn queues(view: &View) -> Panel {
    let mut queues: Vec<&QueueStatus> = view.status.queues.iter().collect();
    // Those that are backing up stay in sight.
    queues.sort_by_key(|queue| (queue.spool_bytes == 0 && queue.fill() < 0.5, !queue.outputs.is_empty()));
    let rows = queues.into_iter().map(|queue| {
        let spool = if queue.spool_bytes > 0 { size(queue.spool_bytes).yellow() } else { "-".dim() };
        let to = queue.consumer_label();
        vec![queue.producer.clone().into(), Line::from(vec!["→ ".dim(), to.into()]), bar(queue.fill()), spool.into()]
    });
    Panel { title: "Queues", headings: &["FROM", "  TO", "RING", ">SPOOL"], rows: rows.collect() }
}

fn processes(view: &View) -> Panel {
    let rows = view.status.processes.iter().map(|process| {
        let pid = process.pid.map_or("down".red(), |pid| pid.to_string().into());
        vec![process.name().into(), pid.into(), alarming(process.restarts)]
    });
    Panel { title: "Processes", headings: &["NAME", ">PID", ">RESTARTS"], rows: rows.collect() }
}

fn outputs(view: &View) -> Panel {
    let mut outputs: Vec<_> = view.status.outputs.iter().collect();
    outputs.sort_by_key(|(_, output)| output.state == OutputState::Ok);
    let rows = outputs.into_iter().map(|(name, output)| {
        let colour = match output.state {
            OutputState::Ok => Color::Green,
            OutputState::Unreachable => Color::Yellow,
            OutputState::Failing => Color::Red,
        };
        vec![
            name.clone().into(),
            output.state_name().fg(colour).into(),
            rate(view.rate(|status| Some(status.outputs.get(name)?.written))),
            alarming(output.dropped),
            short(output.written as f64).into(),
            size(output.queued_bytes).into(),
            safe(output.last_error.as_deref().unwrap_or("")).into(),
        ]
    });
    let headings = &["NAME", "STATE", ">PER SEC", ">DROPPED", ">TOTAL", ">QUEUED", "LAST ERROR"];
    Panel { title: "Outputs", headings, rows: rows.collect() }
}

impl Panel {
    fn draw(self, frame: &mut Frame, area: Rect, scroll: usize) {
        const MAX_CELL: usize = 32;
        let (count, room) = (self.rows.len(), usize::from(area.height).saturating_sub(TRIM));
        let skipped = scroll.min(count.saturating_sub(room));
        let mut block = Block::bordered().border_type(BorderType::Rounded).border_style(Color::DarkGray);
        block = block.padding(Padding::horizontal(1)).title(format!(" {} ", self.title).fg(Color::Reset).bold());
        if count > room {
            block = block
                .title_bottom(Line::from(format!(" {}-{} of {count} ", skipped + 1, skipped + room)).right_aligned());
        }
        let headings: Vec<Line> = self.headings.iter().map(|heading| heading.trim_start_matches('>').into()).collect();
        let rows: Vec<_> = std::iter::once(headings).chain(self.rows.into_iter().skip(skipped).take(room)).collect();
        // Columns keep their widths from the left, and those that find no room are left out.
        let mut left = usize::from(block.inner(area).width);
        let widths = self.headings.iter().enumerate().map_while(|(column, heading)| {
            let widest = rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
            let width = if column + 1 == self.headings.len() { widest } else { widest.min(MAX_CELL) };
            let fits = left >= if heading.starts_with('>') { width } else { width.min(6) };
            let width = width.min(left);
            left = left.saturating_sub(width + 2);
            fits.then_some(Length(width as u16))
        });
        let widths: Vec<_> = widths.collect();
        let mut rows = rows.into_iter().map(|cells| {
            let cells = cells.into_iter().zip(self.headings).take(widths.len());
            Row::new(cells.map(|(cell, heading)| if heading.starts_with('>') { cell.right_aligned() } else { cell }))
        });
        let header = rows.next().unwrap_or_default().dim();
        frame.render_widget(Table::new(rows, &widths).header(header).column_spacing(2).block(block), area);
    }
}

fn bar(fill: f64) -> Line<'static> {
    let cells = (fill * BAR_CELLS as f64).ceil() as usize;
    let colour = if fill < 0.5 { Color::Green } else { Color::Yellow };
    let rest = "━".repeat(BAR_CELLS - cells).fg(Color::DarkGray);
    Line::from(vec!["━".repeat(cells).fg(colour), rest, format!(" {:3.0}%", 100.0 * fill).into()])
}

fn rate(per_second: f64) -> Line<'static> {
    short(per_second).fg(if per_second > 0.0 { Color::Cyan } else { Color::Reset }).into()
}

fn alarming(count: u64) -> Line<'static> {
    short(count as f64).fg(if count > 0 { Color::Red } else { Color::Reset }).into()
}

fn short(number: f64) -> String {
    match number {
        ..1e4 => format!("{:.0}", number.abs()),
        ..1e6 => format!("{:.1}k", number / 1e3),
        ..1e9 => format!("{:.1}M", number / 1e6),
        _ => format!("{:.1}G", number / 1e9),
    }
}
