//! Reading a config: for the plan that the daemon would make of it, and for `convert`, which prints it as RON.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use ringlog_config::plan::Plan;
use ringlog_config::{
    DEFAULT_CONFIG, Dialect, Opener, Overrides, TableStore, Translation, builtin, without_url_tokens,
};
use ringlog_sys::frozen::{self, Frozen};
use ringlog_syslog::Tables;

use crate::text::say;

/// Its tables are not read.
pub fn load_plan(config: Option<&Path>, dialect: Option<Dialect>) -> Result<Plan> {
    translate(config, dialect).map(|(_, plan)| plan)
}

pub fn load_standalone_plan(directory: &Path) -> Result<Plan> {
    let config = Translation::from(builtin::standalone(&std::path::absolute(directory)?));
    Ok(config.plan_without_missing(&Overrides::default())?.0)
}

pub fn load_plan_and_tables(config: Option<&Path>, dialect: Option<Dialect>) -> Result<(Plan, Tables)> {
    let ((translation, mut plan), images) = (translate(config, dialect)?, frozen::create("tables")?);
    let store =
        TableStore { open: &Opener::open_any, images: &images, old_images: &[], old_places: &[], keeps_old: false };
    translation.load_tables_without_missing(&mut plan, &store).iter().for_each(say);
    frozen::seal(&images)?;
    let tables = Tables::new(Frozen::map(&images)?, &plan.tables);
    Ok((plan, tables))
}

fn translate(config: Option<&Path>, dialect: Option<Dialect>) -> Result<(Translation, Plan)> {
    let config = match config.or(Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.symlink_metadata().is_ok())) {
        Some(path) => Opener::default().read(path, dialect)?,
        None => builtin::system().into(),
    };
    let (plan, missing) = config.plan_without_missing(&Overrides::default())?;
    missing.iter().for_each(say);
    Ok((config, plan))
}

#[derive(Args)]
pub struct Convert {
    /// An rsyslog.conf, a syslog-ng.conf or a syslog.conf; its includes are read too
    file: PathBuf,

    /// The file's language: rsyslog, syslog-ng, sysklogd or ron [default: by the file's name]
    #[arg(long, value_name = "NAME")]
    dialect: Option<Dialect>,
}

impl Convert {
    /// The config is not checked against this machine, since it may be meant for another.
    pub fn run(&self, out: &mut impl Write) -> Result<ExitCode> {
        let translation = match ringlog_config::read(&self.file, self.dialect) {
            Ok(translation) => translation,
            Err(error) => {
                eprintln!("{error}");
                return Ok(ExitCode::from(ringlog_ipc::CANNOT_RUN));
            }
        };
        let heading = format!("Converted from {}, in the {} dialect.", self.file.display(), translation.dialect);
        let comments = [&heading].into_iter().chain(&translation.notes).flat_map(|note| note.lines());
        let comments: String = comments.map(|line| format!("// {line}\n")).collect();
        out.write_all((comments + &without_url_tokens(&translation.config.to_ron())).as_bytes())?;
        out.flush()?;
        Ok(ExitCode::SUCCESS)
    }
}
