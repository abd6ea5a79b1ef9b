//! What a command line asks for, whichever daemon's flags it was written in.

use std::path::Path;
use std::rc::Rc;

use anyhow::Result;
use nix::fcntl::OFlag;
use ringlog_config::{DEFAULT_CONFIG, Opener, Translation, builtin};
use ringlog_plan::Plan;

use super::options::Options;
use super::planner::{Planner, Read};

pub struct Invocation {
    pub options: Options,
    /// What `--check` prints.
    pub plan: Box<dyn Fn() -> Result<Plan>>,
    pub write_pid_file: bool,
    pub(super) planner: Planner,
}

impl Invocation {
    pub fn new(options: Options) -> Self {
        let own = options.clone();
        Self::reading(options, Rc::new(move |opener| read_config(&own, opener)))
    }

    pub(super) fn reading(options: Options, read: Read) -> Self {
        let read = if options.seal { sealing(read) } else { read };
        let planner = Planner { read, overrides: options.overrides() };
        let for_check = planner.clone();
        Invocation { options, plan: Box::new(move || for_check.check()), write_pid_file: true, planner }
    }
}

fn sealing(read: Read) -> Read {
    Rc::new(move |opener| {
        let mut translation = read(opener)?;
        translation.seal_files();
        Ok(translation)
    })
}

fn read_config(options: &Options, opener: &Opener) -> Result<Translation> {
    let default = Some(Path::new(DEFAULT_CONFIG)).filter(|path| opener.metadata(path, OFlag::O_NOFOLLOW).is_ok());
    Ok(match (&options.standalone, options.config.as_deref().or(default)) {
        (Some(dir), _) => builtin::standalone(dir).into(),
        (None, Some(path)) => opener.read(path, options.dialect)?,
        (None, None) if options.check || opener.is_for_root => builtin::system().into(),
        (None, None) => anyhow::bail!(
            "there is no {DEFAULT_CONFIG}, and the built-in config needs root; try `--standalone DIR` or `--config FILE`"
        ),
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use ringlog_config::written::Destination;

    use super::*;

    #[test]
    fn seal_flag_holds_for_every_reading_of_the_config() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("ringlogd.ron");
        std::fs::write(&path, r#"(outputs: {"messages": (to: File(path: "/logs/messages"))})"#).unwrap();
        for (flags, expected) in [(&[][..], false), (&["--seal"], true)] {
            let options = Options::parse_from([&["ringlogd", "--config", path.to_str().unwrap()], flags].concat());
            let read = Invocation::new(options).planner.read;
            for _ in 0..2 {
                let config = read(&Opener::default()).unwrap().config;
                assert!(matches!(&config.outputs["messages"].to, Destination::File(file) if file.seal == expected));
            }
        }
    }
}
