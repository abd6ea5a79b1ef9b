//! `ringlog-pipe`.

use std::process::ExitCode;

pub fn main() -> ExitCode {
    eprintln!("ringlog-pipe: this build has no handler pools");
    ExitCode::FAILURE
}
