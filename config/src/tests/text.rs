//! Reading and printing a config's text.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringlog_syslog::MAX_CONDITION_DEPTH;

use super::{ROOT, parse_ron, plan, project_files, refusal};
use crate::Error;
use crate::config_file::ConfigFile;
use crate::written::{Config, Interval, Mode, Size};

const SERVER: &str = include_str!("../../examples/server.ron");

fn parse(text: &str) -> Config {
    parse_ron(&ConfigFile::new(Path::new("ringlogd.ron"), text)).unwrap_or_else(|error| panic!("{error}"))
}

fn read_bytes(bytes: &[u8]) -> Result<Config, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    crate::read(file.path(), None).map(|read| read.config)
}

#[test]
fn a_printed_config_reads_back_the_same() {
    let rare = r#"(hostname: "a\"b", watchdog: "1.5s", user: 5, pools: (outputs: {7: (ring_size: 2304)}), outputs: {
        "a": (when: Not(Any([])), to: File(path: "/a", readable_by: Users(["x", 1]), rotate: ()),
            format: Template("{msg}")),
        "b": (to: Program(shell: "cat", environment: {"A": "b"}), verbatim: true, pool: 7),
    })"#;
    for text in project_files("config/examples", "ron").into_iter().map(|(_, text)| text).chain([rare.to_owned()]) {
        let config = parse(&text);
        assert_eq!(parse(&config.to_ron()), config);
        assert_eq!(plan(&config.to_ron()), plan(&text));
    }
}

#[test]
fn a_printed_config_is_short() {
    insta::assert_snapshot!("printed", parse(SERVER).to_ron());
}

#[test]
fn a_bom_crlf_tabs_and_a_last_comment_change_nothing() {
    let saved = format!("\u{feff}{}// no newline", SERVER.replace('\n', " \r\n").replace("    ", "\t"));
    assert_eq!(read_bytes(saved.as_bytes()).unwrap(), parse(SERVER));
}

#[test]
fn a_file_that_cannot_be_read_is_refused_with_its_cause() {
    for (bytes, cause) in [
        (b"\xff\xfe(\0)\0".to_vec(), "UTF-16"),
        (b"(\n// caf\xe9\n)".to_vec(), "line 2 is not valid UTF-8"),
        (vec![b' '; (4 << 20) + 1], "limit of 4MiB"),
    ] {
        assert!(read_bytes(&bytes).unwrap_err().summary().contains(cause), "{cause}");
    }
    let missing = crate::read(Path::new("/no/such.ron"), None).unwrap_err().to_string();
    assert!(missing.contains("/no/such.ron: No such file"), "{missing}");
}

#[test]
fn the_deepest_condition_loads_and_deeper_text_is_refused() {
    let nested =
        |depth| format!("(filters: [(when: {}All([]){}, then: Drop)])", "All([".repeat(depth), "])".repeat(depth));
    let filters = &plan(&nested(MAX_CONDITION_DEPTH - 1)).inputs[0].filters;
    assert_eq!(filters.iter().filter(|filter| filter.then == ringlog_syslog::Action::Drop).count(), 1);
    assert!(refusal(&nested(MAX_CONDITION_DEPTH)).contains("conditions nest more than"));
    assert!(refusal(&nested(50_000)).contains("brackets nest more than 84 deep"));
}

#[test]
fn sizes_and_durations_take_the_usual_units() {
    for (text, bytes) in
        [("0", 0), ("512", 512), ("10MiB", 10 << 20), ("10 m", 10 << 20), ("1.5GiB", 3 << 29), ("2kB", 2000)]
    {
        assert_eq!(text.parse(), Ok(Size(bytes)));
    }
    for (text, milliseconds) in [("5", 5000), ("500ms", 500), ("0.5s", 500), ("10m", 600_000), ("7d", 604_800_000)] {
        assert_eq!(text.parse(), Ok(Interval::milliseconds(milliseconds)));
    }
    for text in ["", ".", "MiB", "-1", "1.2.3", "1x", "99999999999999TiB"] {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
}

#[test]
fn a_mode_is_octal_however_it_is_written() {
    let config = |mode| format!("(outputs: {{\"o\": (to: File(path: \"/o\", mode: {mode}))}})");
    for mode in ["0o440", "0440", "\"0440\"", "\"440\"", "/* c */ 0o440 // c\n"] {
        let crate::written::Destination::File(file) = &parse(&config(mode)).outputs[0].to else { panic!() };
        assert_eq!(file.mode, Some(Mode(0o440)), "{mode}");
    }
    assert!(refusal(&config("440")).contains("write 0o440"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_slip_of_the_hand_loads_or_is_reported_with_its_line(
        at in 0..SERVER.len(),
        cut in 0..12usize,
        typed in "[\"(){}:,/*\\\\é\r\n a1]{0,2}",
    ) {
        let text = format!("{}{typed}{}", &SERVER[..at], SERVER.get(at + cut..).unwrap_or_default());
        if let Err(error) = ROOT.load(&text) {
            prop_assert!(error.to_string().contains("--> ringlogd.ron:"), "{error}");
        }
    }
}
