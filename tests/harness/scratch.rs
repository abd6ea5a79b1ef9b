//! A test's own directory and ports, and the waits on the files in that directory.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::Value;
use tempfile::TempDir;

use super::net::Reservation;
use super::wait::poll;
use super::{DeliveryCounts, Sent, SequenceChecker};

/// Removed on drop. When its test fails, it first prints the end of every `*.stderr` file in it.
pub struct Scratch {
    dir: TempDir,
    ports: Mutex<BTreeMap<String, Reservation>>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("ringlogd-test-").tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        Scratch { dir, ports: Mutex::default() }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Like every `name` here, relative to the directory; an absolute one stays as it is.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// The port that `$PORT_name` stands for, free for TCP and UDP. It is reserved at its first mention.
    pub fn port(&self, name: &str) -> u16 {
        self.ports.lock().unwrap().entry(name.to_owned()).or_insert_with(Reservation::any).port
    }

    /// Replaces `$DIR` and each `$PORT_name`.
    pub fn expand(&self, text: &str) -> String {
        let text = text.replace("$DIR", self.dir().to_str().unwrap());
        let mut pieces = text.split("$PORT_");
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |expanded, piece| {
            let end = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
            expanded + &self.port(&piece[..end]).to_string() + &piece[end..]
        })
    }

    /// Writes the expanded `text` in one step, creating directories as needed.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        let draft = path.with_file_name(".draft");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, self.expand(text)).unwrap();
        fs::set_permissions(&draft, Permissions::from_mode(0o644)).unwrap();
        fs::rename(draft, &path).unwrap();
        path
    }

    /// Empty for a missing file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// The finished lines.
    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(str::to_owned).collect()
    }

    /// Every file below a directory, sorted.
    pub fn files_in(&self, name: &str) -> Vec<PathBuf> {
        fn walk(path: PathBuf) -> Vec<PathBuf> {
            match fs::read_dir(&path) {
                Ok(entries) => entries.flatten().flat_map(|entry| walk(entry.path())).collect(),
                Err(_) => Vec::from_iter(path.is_file().then_some(path)),
            }
        }
        let mut files = walk(self.path(name));
        files.sort();
        files
    }

    /// All its lines, once there are at least `count`.
    #[track_caller]
    pub fn wait_for_lines(&self, name: &str, count: usize) -> Vec<String> {
        match poll(|| Some(self.lines(name)).filter(|lines| lines.len() >= count)) {
            Some(lines) => lines,
            None => panic!("gave up waiting for {count} lines in {name}, which ends:\n{}", ending(&self.read(name))),
        }
    }

    #[track_caller]
    pub fn wait_for_json(&self, name: &str, count: usize) -> Vec<Value> {
        let parse = |line: &String| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"));
        self.wait_for_lines(name, count).iter().map(parse).collect()
    }

    /// The first line that contains `text`.
    #[track_caller]
    pub fn wait_for_text(&self, name: &str, text: &str) -> String {
        match poll(|| self.lines(name).into_iter().find(|line| line.contains(text))) {
            Some(line) => line,
            None => panic!("gave up waiting for {text:?} in {name}, which ends:\n{}", ending(&self.read(name))),
        }
    }

    /// How the file compares, right now, with what was sent.
    pub fn counts(&self, name: &str, sent: &[Sent]) -> DeliveryCounts {
        let mut checker = SequenceChecker::default();
        checker.follow(&self.path(name));
        checker.counts(sent)
    }

    /// Waits until the file lacks nothing that was sent.
    #[track_caller]
    pub fn wait_for_all(&self, name: &str, sent: &[Sent]) -> DeliveryCounts {
        let mut checker = SequenceChecker::default();
        let complete = poll(|| {
            checker.follow(&self.path(name));
            Some(checker.counts(sent)).filter(|counts| counts.lost == 0)
        });
        match complete {
            Some(counts) => counts,
            None => panic!("gave up waiting for every message in {name}: {:?}", checker.counts(sent)),
        }
    }

    /// Waits for every message, and asserts that each came once, whole and in its sender's order.
    #[track_caller]
    pub fn expect_exactly(&self, name: &str, sent: &[Sent]) {
        self.wait_for_all(name, sent).assert_exact();
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let files = fs::read_dir(self.dir()).into_iter().flatten().flatten();
            for name in files.filter_map(|file| file.file_name().into_string().ok()) {
                if name.ends_with(".stderr") {
                    eprintln!("--- {name}\n{}", ending(&self.read(&name)));
                }
            }
        }
    }
}

/// The last lines, shortened for a failure message.
pub(super) fn ending(text: &str) -> String {
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(30)..].iter().flat_map(|line| line.chars().take(300).chain(['\n'])).collect()
}
