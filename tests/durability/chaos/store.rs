//! The part of chaos that goes to a store, which must hold each message once, unless it refused it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Chaos;
use crate::harness::{Bulk, DeliveryCounts, Sent, SequenceChecker};

pub const OUTPUT_CONFIG: &str = r#"
    "store": (
        from: ["tcp", "udp", "unix"],
        filters: [(then: Parse(KeyValue))],
        format: Template("{{\"seq\":{.seq:json_value},\"msg\":{msg:json_value}}}"),
        to: Elasticsearch(url: "http://127.0.0.1:$PORT_store", index: "chaos", batch_records: 500, batch_wait: "50ms"),
    ),"#;

/// It refuses the last of every thousand messages.
pub fn start(port: u16) -> Bulk {
    let store = Bulk::start(port);
    store.judge_with(|_, document| is_refused(document["seq"].as_str()?).then_some((400, "mapper_parsing_exception")));
    store
}

fn is_refused(seq: &str) -> bool {
    seq.ends_with("999")
}

impl Chaos {
    /// The messages that the store holds, and the number of dead letters.
    pub(super) fn audit_store(&self, sent: &[Sent]) -> Result<(DeliveryCounts, i64), String> {
        let mut checker = SequenceChecker::default();
        for document in self.store.state().documents.values() {
            let [seq, text] = ["seq", "msg"].map(|key| document[key].as_str().unwrap_or_default());
            if !text.starts_with(&format!("seq={seq} ")) {
                return Err(format!("a document has another's field: {document}"));
            }
            checker.add_line(text.as_bytes());
        }
        let letters = self.daemon.ctl(&["dead-letters", "cat", "store", "--json"]).stdout;
        let seq_of = |letter: &str| {
            let letter: Value = letter.parse().unwrap();
            letter["text"].as_str().unwrap().split_once("seq=").unwrap().1.split(' ').next().unwrap().to_owned()
        };
        let letters = BTreeSet::from_iter(letters.lines().map(seq_of));
        match letters.iter().find(|seq| !is_refused(seq)) {
            Some(seq) => Err(format!("a dead letter was never refused: {seq}")),
            None => Ok((checker.counts(sent), letters.len() as i64)),
        }
    }

    pub(super) fn clear_store(&self) {
        self.store.state().documents.clear();
        self.store.server.clear();
        self.daemon.ctl(&["dead-letters", "drop", "store"]);
    }
}
