//! The older spellings of keys and choices mean what the current ones do, and are never printed.

use std::path::Path;

use super::{parse_ron, plan, refusal};
use crate::config_file::ConfigFile;
use crate::plan::{HandlerProtocol, Strategy, WhenFull};

const OLDER: &str = r#"(
    defaults: (lines: 2048), spool: (when_full: Hold),
    pools: (readers: {"r": (lines: 4096, queue: "w")}, workers: {"w": (lines: 8192)}, outputs: {"o": (lines: 12288)}),
    inputs: {
        "a": Unix(path: "/a", create_folder: false, pool: "r"),
        "b": UnixStream(path: "/b", create_folder: false, queue: "x", lines: 16384),
    },
    outputs: {
        "file": (to: File(path: "/f", folder_owner: 1, folder_group: 2, folder_mode: 0o700), pool: "o"),
        "relay": (to: Tcp(addresses: ["a", "b"], strategy: Spread), lines: 20480),
        "ack": (to: Program(shell: "a", protocol: Byte)),
        "no-ack": (to: Program(shell: "a", protocol: Plain)),
    },
)"#;

fn current() -> String {
    let sizes = [(2048, "512KiB"), (4096, "1MiB"), (8192, "2MiB"), (12288, "3MiB"), (16384, "4MiB"), (20480, "5MiB")];
    let text = sizes.iter().rev().fold(OLDER.to_owned(), |text, (lines, size)| {
        text.replace(&format!("lines: {lines}"), &format!("ring_size: {size:?}"))
    });
    let text = text.replace("queue", "worker_pool").replace("folder", "directory").replace("Hold", "Block");
    text.replace("Spread", "Hash").replace("Byte", "Ack").replace("Plain", "NoAck")
}

#[test]
fn older_spellings_give_the_same_plan_and_no_warning() {
    assert_eq!(plan(OLDER), plan(&current()));
    assert_eq!(plan(OLDER).warnings, [""; 0]);
    assert!(!plan(OLDER).to_string().contains("lines"));
}

#[test]
fn only_current_spellings_are_printed() {
    let print = |text: &str| parse_ron(&ConfigFile::new(Path::new("a.ron"), text)).unwrap().to_ron();
    assert_eq!(print(OLDER), print(&current()));
    for older in ["lines", "queue", "folder", "Hold", "Spread", "Byte", "Plain"] {
        assert!(!print(OLDER).contains(older), "{older}");
    }
}

#[test]
fn both_spellings_in_one_place_are_refused() {
    for (text, older, current) in [
        ("(defaults: (ring_size: 4096,\nlines: 16))", "lines", "ring_size"),
        ("(inputs: {\"a\": Stdin(ring_size: 4096,\nlines: 16)})", "lines", "ring_size"),
        ("(inputs: {\"a\": Stdin(queue: 1,\nworker_pool: 1)})", "queue", "worker_pool"),
        ("(outputs: {\"a\": (to: File(directory_mode: 0o700,\nfolder_mode: 0o700))})", "folder_mode", "directory_mode"),
    ] {
        let (said, fault) = (refusal(text), format!("`{current}` is given twice (`{older}` is its older spelling)"));
        assert!(said.starts_with("ringlogd.ron:2: ") && said.contains(&fault), "{said}");
    }
}

#[test]
fn an_error_about_an_older_key_points_at_its_line() {
    for (text, fault) in [
        ("(defaults: (\nlines: 0))", "`ring_size` cannot be 0; use 256B to 1GiB"),
        ("(defaults: (\nlines: 4194305))", "use 256B to 1GiB"),
        ("(defaults: (\nring_size: 255))", "`ring_size` cannot be 255B"),
        ("(inputs: {\"a\": Stdin(\nqueue: \"a b\")})", "cannot be a name"),
        ("(outputs: {\"a\": (to: File(path: \"/a\",\nfolder_group: \"ghost\"))})", "there is no group"),
    ] {
        let said = refusal(text);
        assert!(said.starts_with("ringlogd.ron:2: ") && said.contains(fault), "{said}");
    }
}

#[test]
fn suggestions_offer_current_spellings() {
    for (text, hint) in [
        ("(defaults: (line: 1))", "did you mean `ring_size`?"),
        ("(defaults: (ringsize: 1))", "did you mean `ring_size`?"),
        ("(defaults: (x: 1))", "use one of readers, workers, ring_size"),
        ("(defaults: 1)", "with the keys readers, workers, ring_size"),
        ("(spool: (when_full: Wait))", "use one of Drop, Block"),
        ("(spool: (when_full: \"hold\"))", "write Block"),
        ("(outputs: {\"a\": (to: Kafka(sasl: (mechanism: Plan)))})", "did you mean `Plain`?"),
    ] {
        assert!(refusal(text).ends_with(hint), "{}", refusal(text));
    }
}

#[test]
#[allow(deprecated)]
fn older_variant_names_still_work_as_patterns() {
    assert!(matches!((WhenFull::Block, Strategy::Hash), (WhenFull::Hold, Strategy::Spread)));
    assert_eq!([HandlerProtocol::Byte, HandlerProtocol::Plain], [HandlerProtocol::Ack, HandlerProtocol::NoAck]);
}
