//! The part of chaos that is filed by peer, in more files than the output may keep open, which it rotates and compresses.
//!
//! TCP comes through a balancer, so its lines are in the right files only if the PROXY header outlives every fault.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Chaos;
use super::seals::read_log;
use crate::harness::{Sent, SequenceChecker};

/// A file's name is the thousands digit of a message's number.
pub fn output_config(pool: &str) -> String {
    let file = r#"path: "$DIR/hosts/{peer}/{msg:part=1,-4..-4}", max_open: 8, index: true"#;
    let rotate = r#"rotate: (size: "256KiB", compress: true)"#;
    format!(r#""hosts": (from: ["tcp", "udp", "unix"], to: File({file}, {rotate}), pool: "{pool}"),"#)
}

/// Sorts a path's files from the oldest to the live one.
fn age_order(path: &Path) -> (bool, Vec<u64>) {
    let numbers = path.file_name().unwrap().to_str().unwrap().split(['.', '-']).skip(1).flat_map(str::parse);
    (path.extension().is_none(), numbers.collect())
}

impl Chaos {
    /// Returns how many messages the files hold.
    pub(super) fn audit_hosts(&self, sent: &[Sent], allowed_repeats: u64) -> Result<i64, String> {
        let (mut delivered, mut repeated) = (0, 0);
        for peer in BTreeSet::from_iter(self.peers.values()) {
            let own = Vec::from_iter(sent.iter().copied().filter(|sent| self.peers[&sent.sender] == *peer));
            let mut files = self.daemon.files_in(&format!("hosts/{peer}"));
            files.sort_by_key(|file| age_order(file));
            let (mut of_peer, mut by_path) = (SequenceChecker::default(), BTreeMap::<_, SequenceChecker>::new());
            for file in files {
                let text = read_log(&file).ok_or_else(|| format!("not yet compressed: {file:?}"))?;
                of_peer.add_lines(text.as_bytes());
                by_path.entry(file.file_prefix().unwrap().to_owned()).or_default().add_lines(text.as_bytes());
            }
            let counts = of_peer.counts(&own);
            let reordered: u64 = by_path.values().map(|checker| checker.counts(&own).reordered).sum();
            (delivered, repeated) = (delivered + counts.delivered, repeated + counts.repeated);
            if counts.damaged + counts.unexpected + counts.other_lines + reordered > 0 || repeated > allowed_repeats {
                return Err(format!("wrong lines for the peer {peer}: {reordered} out of order, {counts:?}"));
            }
        }
        Ok(delivered as i64)
    }
}
