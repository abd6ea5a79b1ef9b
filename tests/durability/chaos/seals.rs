//! The part of chaos that is sealed: `verify` must pass, and `search` must give just what the files hold.

use std::path::Path;
use std::{fs, io};

use flate2::read::GzDecoder;

use super::Chaos;
use super::audit::is_quiet;
use crate::harness::{Finished, Sender, wait_for};

const KEEP: usize = 12;
/// Each with the directory of its files. The second is on the disk that fills up.
const OUTPUTS: [(&str, &str); 2] = [("sealed", "sealed"), ("squeezed", "disk/squeezed")];

pub fn output_config(pool: &str) -> String {
    let output = |(name, directory): (&str, &str), format| {
        let file = format!(r#"path: "$DIR/{directory}/log", index: true, seal: true"#);
        let rotate = format!(r#"rotate: (size: "512KiB", keep: {KEEP}, compress: true)"#);
        format!(r#""{name}": (from: ["tcp", "udp", "unix", "slow"], {format} to: File({file}, {rotate})),"#)
    };
    output(OUTPUTS[0], format!(r#"pool: "{pool}","#)) + &output(OUTPUTS[1], "format: Traditional,".to_owned())
}

/// The text of a live or compressed file. None for one that is still to be compressed.
pub fn read_log(path: &Path) -> Option<String> {
    match path.extension() {
        None => fs::read_to_string(path).ok(),
        Some(kind) if kind == "gz" => Some(io::read_to_string(GzDecoder::new(fs::File::open(path).ok()?)).unwrap()),
        Some(_) => None,
    }
}

impl Chaos {
    fn ask(&self, arguments: &[&str]) -> Finished {
        let (config, state_dir) = (self.daemon.config_path.to_str().unwrap(), self.daemon.state_dir.to_str().unwrap());
        self.daemon.ctl(&[arguments, &["--config", config, "--state-dir", state_dir]].concat())
    }

    pub(super) fn seal_key(&self) -> String {
        wait_for("the key", || Some(self.ask(&["seal-key"])).filter(|asked| asked.code == 0)).stdout
    }

    /// After a round with `harms`, lines may lack their index. They are then rotated out, for the next round's sake.
    pub(super) fn check_seals(&self, key: &str, harms: bool) {
        let verified = self.ask(&["verify", "--key", key]);
        assert!(verified.code == 0 || harms && verified.code == 2, "{}{}", verified.stdout, verified.stderr);
        for (output, directory) in OUTPUTS {
            let (held, found) = wait_for("compression to end", || {
                let (held, found) = (self.lines_in(directory)?, self.ask(&["search", "--output", output]).success());
                (self.lines_in(directory)? == held).then_some((held, found))
            });
            let mut found = Vec::from_iter(found.lines());
            found.sort_unstable();
            assert!(found == held, "search found {} of the {} lines of {output}", found.len(), held.len());
        }
        for _ in 0..if harms { KEEP + 2 } else { 0 } {
            let written = |status: &crate::harness::Status| OUTPUTS.map(|(name, _)| status.output(name, "written"));
            let before = written(&self.daemon.status());
            Sender::tcp(self.daemon.port("slow")).send(1);
            self.daemon.wait_for_status("a line", |now| is_quiet(now) && written(now) == before.map(|count| count + 1));
            self.daemon.ctl(&["rotate"]).success();
        }
    }

    /// Sorted. None while files are still to be compressed.
    fn lines_in(&self, directory: &str) -> Option<Vec<String>> {
        let mut text = String::new();
        for path in self.daemon.files_in(directory) {
            text += &read_log(&path)?;
        }
        let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
        lines.sort_unstable();
        Some(lines)
    }
}
