//! Whether handler programs could be started now.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::{Destination, Plan, ProgramTarget};

pub const SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

impl Plan {
    /// Why handlers could not be started now. It is not among the checks, since a `stat` can hang a reload.
    pub fn missing_programs(&self) -> Vec<String> {
        let missing = |to: &Destination| if let Destination::Program(target) = to { why_missing(target) } else { None };
        self.outputs.iter().filter_map(|output| missing(&output.to)).collect()
    }
}

fn why_missing(target: &ProgramTarget) -> Option<String> {
    let program = &target.command[0];
    let fault = |path: &Path| match path.metadata() {
        Ok(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => None,
        Ok(_) => Some("it is not an executable file".to_owned()),
        Err(error) => Some(error.to_string()),
    };
    let why = if program.contains('/') {
        fault(program.as_ref())?
    } else {
        let own = target.environment.as_ref().and_then(|variables| Some(variables.get("PATH")?.into()));
        let search = own.or_else(|| std::env::var_os("PATH")).unwrap_or_else(|| SEARCH_PATH.into());
        let is_absent = std::env::split_paths(&search).all(|dir| fault(&dir.join(program)).is_some());
        is_absent.then(|| format!("it is not in PATH, which is {}", search.display()))?
    };
    Some(format!("cannot run the handler {program}: {why}"))
}
