use std::time::Duration;

use ringlog_syslog::*;

use crate::support::*;

const SECOND: i64 = 1_000_000;

struct Output {
    filter: RepeatFilter,
    lines: Vec<String>,
}

fn line(record: &Record<'_>) -> String {
    written(record, &template("{time:second} {app}: {msg}"))
}

impl Output {
    /// Each message is its second of receipt, its sender's uid and its text.
    fn after(messages: &[(i64, u32, &str)]) -> Self {
        let mut output = Self { filter: RepeatFilter::new(Duration::from_secs(30)), lines: Vec::new() };
        for &(second, uid, text) in messages {
            let mut input = Input::local();
            input.envelope.received = second * SECOND;
            input.envelope.sender = Some(Credentials { pid: second as u32, uid, gid: 0 });
            input.receive(format!("<13>a: {text}"), |_, record| {
                output.filter.offer(record, |record| output.lines.push(line(record)));
            });
        }
        output
    }
}

#[test]
fn count_comes_before_the_next_different_message() {
    let output = Output::after(&[(0, 1, "x"), (1, 1, "x"), (2, 1, "x"), (3, 1, "y"), (4, 1, "y"), (5, 1, "z")]);
    assert_eq!(output.lines, ["00 a: x", "02 a: last message repeated 2 times", "03 a: y", "04 a: y", "05 a: z"]);
}

#[test]
fn another_sender_or_a_later_window_is_no_repeat() {
    let output = Output::after(&[(0, 1, "x"), (1, 2, "x"), (31, 2, "x")]);
    assert_eq!((output.lines.len(), output.filter.deadline()), (3, None));
}

#[test]
fn timer_flushes_the_count_once_when_the_window_ends() {
    let Output { mut filter, mut lines } = Output::after(&[(0, 1, "x"), (1, 1, "x"), (2, 1, "x"), (3, 1, "x")]);
    assert_eq!(filter.deadline(), Some(30 * SECOND));
    for (second, written) in [(29, 1), (30, 2), (31, 2)] {
        filter.flush_due(second * SECOND, |record| lines.push(line(record)));
        assert_eq!(lines.len(), written);
    }
    assert_eq!(lines[1], "03 a: last message repeated 3 times");
}
