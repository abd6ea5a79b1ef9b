use proptest::prelude::*;
use ringlog_syslog::*;

use crate::support::*;

const MESSAGES: [&str; 3] = [
    "<38>Mar 14 09:26:07 host sshd[812]: text",
    "<165>1 2026-03-04T09:15:02.5Z h a 1 m [id a=\"b\"] \u{feff}x",
    "bare",
];

fn full_envelope() -> Envelope<'static> {
    let (peer, base) = ("2001:db8::1".parse().ok(), Input::local().envelope);
    Envelope { peer, tenant: "acme", peer_name: "relay.example.org", file: "/var/log/é.log", ..base }
}

fn record_batch() -> Vec<u8> {
    let mut batch = BatchWriter::default();
    for (input, envelope) in [(Input::network(), Input::network().envelope), (Input::local(), full_envelope())] {
        batch.begin_run(&envelope);
        for message in MESSAGES {
            let message = Message { bytes: message.as_bytes(), truncated: message == "bare" };
            batch.push_record(&input.parser().parse(&envelope, message, None));
        }
    }
    batch.bytes().to_vec()
}

#[test]
fn stored_records_of_version_1_still_read_the_same() {
    let mut lines = Vec::new();
    for run in runs(include_bytes!("../fixtures/records-v1.batch")).map(Result::unwrap) {
        let format = template("{pri} {time} {host} {tag} {msgid} {sd} {msg} {truncated} {from_host} {tenant} {uid}");
        lines.extend(run.records().map(|record| written(&record.unwrap(), &format)));
    }
    let now = "2026-03-14T09:30:00.123456+01:00 box.example.org";
    let wanted = [
        "38 2026-03-14T09:26:07+01:00 host sshd[812]:   text false 192.0.2.9  ".to_owned(),
        "165 2026-03-04T09:15:02.5Z h a[1] m [id a=\"b\"] x false 192.0.2.9  ".to_owned(),
        "13 2026-03-14T09:30:00.123456+01:00 192.0.2.9 bare   bare true 192.0.2.9  ".to_owned(),
        format!("38 {now} sshd[812]:   text false box.example.org acme 1000"),
        format!("165 {now} a[1] m [id a=\"b\"] x false box.example.org acme 1000"),
        format!("13 {now} bare   bare true box.example.org acme 1000"),
    ];
    assert_eq!(lines, wanted);
}

#[test]
fn message_batch_has_the_documented_layout() {
    let mut batch = BatchWriter::default();
    let sender = Some(Credentials { pid: 1, uid: 2, gid: 3 });
    batch.begin_run(&Envelope {
        input: "in",
        received: 258,
        peer: "1.2.3.4".parse().ok(),
        sender,
        proven: true,
        ..Envelope::default()
    });
    batch.push_message(b"hi", true);
    let wanted = b"\x06\0\0\x02\x01\0\0\0\x02\x01\0\0\0\0\0\0\0\0\x02\0\0\x04\x0c\x01\
        \x01\x02\x03\x04\x01\0\0\0\x02\0\0\0\x03\0\0\0in\x05\0\0\0hi";
    assert_eq!(batch.bytes(), wanted);
}

#[test]
fn record_keeps_its_outputs_and_a_later_version_is_refused() {
    let (input, mut batch) = (Input::network(), BatchWriter::default());
    batch.begin_run(&input.envelope);
    let message = Message { bytes: b"text", truncated: false };
    batch.push_routed(&input.parser().parse(&input.envelope, message, None), &[0, 300]);
    let mut bytes = batch.bytes().to_vec();
    assert!(bytes.ends_with(b"\x02\0\0\0\x2c\x01"));
    let run = runs(&bytes).next().unwrap().unwrap();
    let (_, outputs) = run.routed_records().next().unwrap().unwrap();
    assert_eq!((run.is_routed(), outputs.iter().collect()), (true, vec![0, 300]));
    bytes[3] = 3;
    assert_eq!(runs(&bytes).next().unwrap().err(), Some(BatchError::Version));
}

#[test]
fn empty_runs_vanish_and_clear_keeps_the_envelope() {
    let mut batch = BatchWriter::default();
    batch.begin_run(&Input::network().envelope);
    assert!(batch.is_empty() && batch.bytes().is_empty());
    batch.push_message(b"sent", false);
    batch.begin_run(&full_envelope());
    batch.push_message(b"sent too", false);
    assert_eq!((batch.count(), runs(batch.bytes()).count()), (2, 2));
    batch.clear();
    batch.push_message(b"", false);
    assert_eq!(runs(batch.bytes()).count(), 1);
    batch.push_message(b"after a look", true);
    batch.begin_run(&Envelope::default());
    let read: Vec<_> = runs(batch.bytes()).map(Result::unwrap).collect();
    assert_eq!((read.len(), read[0].envelope, read[0].count()), (1, full_envelope(), 2));
    let messages: Vec<_> = read[0].messages().map(|message| message.map(|m| (m.bytes, m.truncated))).collect();
    assert_eq!(messages, [Ok((&b""[..], false)), Ok((b"after a look", true))]);
}

#[test]
fn largest_entry_stays_within_the_bound() {
    let long: &str = "é".repeat(5000).leak();
    let set = |field| format!("(then: Set({field}, {long:?}))");
    let mut input =
        Input::network().filtered(&format!("[{}]", ["Host", "App", "Pid", "Msgid", "Msg", "Msg"].map(set).join(",")));
    input.envelope = Envelope { input: long, tenant: long, peer_name: long, file: long, ..full_envelope() };
    // `receive` checks the bound.
    input.receive("text", |_, record| assert!(record.truncated() && record.envelope().input.len() == 254));
    assert!(max_entry_bytes(65_536) < 65_536 + 8_500);
}

#[test]
fn batch_cut_anywhere_but_between_runs_is_an_error() {
    let batch = record_batch();
    let whole = (1..=batch.len()).filter(|end| runs(&batch[..*end]).all(|run| run.is_ok()));
    assert_eq!(whole.count(), 2);
}

#[test]
fn no_damaged_batch_can_panic_or_break_a_line() {
    let formats = standard_formats().into_iter().chain([template(EVERY_FIELD)]);
    let formatters: Vec<_> = formats.map(|format| Formatter::new(&format, paris())).collect();
    let tools = std::cell::RefCell::new((formatters, FilterChain::new(&from_ron::<Vec<Filter>>(EVERY_CHANGE))));
    let (good, path) = (record_batch(), "/log/{host}/{time:date}-{uid}".parse::<PathTemplate>().unwrap());
    let byte = prop_oneof![any::<u8>(), 0..64u8, Just(255)];
    proptest!(seeded(800), |(damage in prop::collection::vec((0..good.len(), byte), 1..24))| {
        let (mut batch, (formatters, chain)) = (good.clone(), &mut *tools.borrow_mut());
        damage.into_iter().for_each(|(at, byte)| batch[at] = byte);
        let mut json = Formatter::new(&Format::Json, paris());
        for run in runs(&batch).flatten() {
            prop_assert!(run.messages().count() <= run.count() + 1);
            for record in run.records().flatten() {
                let mut out = Vec::new();
                for record in [record, chain.apply(record).1] {
                    formatters.iter_mut().for_each(|formatter| formatter.write(&record, &mut out));
                    path.render(&record, &paris(), &mut out);
                    let mut object = Vec::new();
                    json.write(&record, &mut object);
                    prop_assert!(serde_json::from_slice::<serde_json::Value>(&object).is_ok());
                }
                prop_assert!(!out.contains(&b'\n'));
            }
        }
    });
}
