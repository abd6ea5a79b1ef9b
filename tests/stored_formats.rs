//! What a release stored opens whole in every later one.

use std::fs::{self, File};

use crate::harness::Daemon;

/// The fixture has ten records in an output's ring, four datagrams in a landing, and the rest in a reader's ring.
#[test]
fn backlog_of_format_1_is_delivered_whole() {
    let mut daemon = Daemon::prepare(
        r#"(max_message_size: 480, inputs: {"in": Udp(listen: "127.0.0.1:$PORT_in")},
            outputs: {"out": (from: ["in"], to: File(path: "$DIR/out"), format: Raw)})"#,
    );
    fs::create_dir(&daemon.state_dir).unwrap();
    let mut stored = flate2::read::GzDecoder::new(&include_bytes!("fixtures/v1.backlog.gz")[..]);
    std::io::copy(&mut stored, &mut File::create(daemon.state_dir.join("backlog")).unwrap()).unwrap();
    daemon.launch();
    daemon.wait_for_lines("out", 582);
    daemon.stop();
    let expected = (0..582).map(|number| format!("<13>Mar  4 09:15:02 host app: {number} {}", ".".repeat(400)));
    assert_eq!(daemon.lines("out"), Vec::from_iter(expected));
}
