use ringlog_syslog::{Envelope, Format, Message};

use crate::support::{Input, micros};

fn time_of(stamp: &str, received: &str) -> String {
    Input::network().at(received).show(format!("<13>{stamp} host app: text"), "{time}")
}

#[test]
fn yearless_time_gets_the_nearest_year() {
    assert_eq!(time_of("Dec 31 23:59:59", "2026-01-01T00:00:02+01:00"), "2025-12-31T23:59:59+01:00");
    assert_eq!(time_of("Jan  1 00:00:02", "2025-12-31T23:59:59+01:00"), "2026-01-01T00:00:02+01:00");
    assert_eq!(time_of("Feb 29 12:00:00", "2028-03-01T00:00:00+01:00"), "2028-02-29T12:00:00+01:00");
}

#[test]
fn impossible_date_keeps_the_message_and_takes_the_time_of_receipt() {
    let input = Input::network().at("2025-03-01T10:00:00+01:00");
    for stamp in ["Feb 29 12:00:00", "Apr 31 12:00:00", "2025-13-01T00:00:00Z"] {
        let line = input.line(format!("<13>{stamp} host app: text"), &Format::Traditional);
        assert_eq!(line, "Mar  1 10:00:00 host app: text");
    }
}

#[test]
fn each_pass_of_the_repeated_hour_gets_its_own_offset() {
    let keeping = Input::local().with(|settings| settings.keep_timestamp = true);
    for input in [Input::network(), Input::local(), keeping] {
        let mut parser = input.parser();
        for (received, offset) in [("2026-10-25T00:30:00Z", 120), ("2026-10-25T01:30:00Z", 60)] {
            let envelope = Envelope { received: micros(received), ..input.envelope };
            let message = Message { bytes: b"<13>Oct 25 02:30:00 app: text", truncated: false };
            let time = parser.parse(&envelope, message, None).time();
            assert_eq!((time.micros(), time.offset_minutes()), (envelope.received, offset));
        }
    }
}

#[test]
fn time_in_the_skipped_hour_keeps_its_wall_clock() {
    assert_eq!(time_of("Mar 29 02:30:00", "2026-03-29T01:30:00Z"), "2026-03-29T02:30:00+01:00");
}

#[test]
fn senders_offset_and_precision_are_kept() {
    let now = "2026-03-14T08:30:00Z";
    assert_eq!(time_of("2024-09-01T01:20:30.50-0930", now), "2024-09-01T01:20:30.50-09:30");
    assert_eq!(time_of("2024-09-01T01:20:30.123456789Z", now), "2024-09-01T01:20:30.123456Z");
    assert_eq!(time_of("2024-09-01T01:20:30-00:30", now), "2024-09-01T01:20:30-00:30");
    assert_eq!(time_of("2016-12-31T23:59:60+02", now), "2016-12-31T23:59:59+02:00");
}

#[test]
fn inputs_zone_applies_only_to_times_that_name_none() {
    let input = Input::network().with(|settings| settings.timezone = Some("+05:30".to_owned()));
    assert_eq!(input.show("<13>Mar 14 09:26:07 h a: x", "{time}"), "2026-03-14T09:26:07+05:30");
    assert_eq!(input.show("<13>2026-03-14T09:26:07Z h a: x", "{time}"), "2026-03-14T09:26:07Z");
    assert_eq!(input.show("<13>x", "{time}"), "2026-03-14T09:30:00.123456+01:00");
}
