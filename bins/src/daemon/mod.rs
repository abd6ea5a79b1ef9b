//! `ringlogd`: from the command line to a running supervisor.

mod background;
mod compat;
mod options;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use ringlog_config::plan::Plan;
use ringlog_config::{DEFAULT_CONFIG, Translation, builtin};

pub use options::Options;

use crate::supervisor::{self, Echo, Launch};

/// What a command line asks for, whichever daemon's flags it was written in.
pub struct Invocation {
    pub options: Options,
    pub plan: Box<dyn Fn() -> Result<Plan>>,
    pub write_pid_file: bool,
}

pub fn main() -> ExitCode {
    if let Some(status) = crate::child::run_if_child() {
        return status;
    }
    let invocation =
        compat::translate(std::env::args_os().collect()).unwrap_or_else(|| Invocation::new(Options::parse()));
    let plan = match (invocation.plan)() {
        Ok(plan) => plan,
        Err(error) => {
            eprintln!("{error:#}");
            return ExitCode::from(crate::BAD_CONFIG);
        }
    };
    if invocation.options.check {
        let plan = crate::net::tls::with_warnings(plan);
        let plan = Plan { warnings: [plan.warnings.clone(), plan.missing_programs()].concat(), ..plan };
        // The reader may be `head`.
        let _ = std::io::Write::write_all(&mut std::io::stdout(), plan.to_string().as_bytes());
        return ExitCode::SUCCESS;
    }
    run(invocation, plan).unwrap_or_else(|error| {
        eprintln!("ringlogd: {error:#}");
        ExitCode::FAILURE
    })
}

impl Invocation {
    pub fn new(options: Options) -> Self {
        let for_plan = options.clone();
        Invocation { options, plan: Box::new(move || make_plan(&for_plan)), write_pid_file: true }
    }
}

fn make_plan(options: &Options) -> Result<Plan> {
    let overrides = options.overrides();
    let default = Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.symlink_metadata().is_ok());
    let plan = match (&options.standalone, options.config.as_deref().or(default)) {
        (Some(folder), _) => ringlog_config::compile(&builtin::standalone(folder), &overrides)?,
        (None, Some(path)) => guarded_plan(&ringlog_config::read(path, options.dialect)?, options)?,
        (None, None) if options.check || nix::unistd::geteuid().is_root() => {
            ringlog_config::compile(&builtin::system(), &overrides)?
        }
        (None, None) => anyhow::bail!(
            "there is no {DEFAULT_CONFIG}, and the built-in config needs root; try `--standalone DIR` or `--config FILE`"
        ),
    };
    crate::output::check_build(&plan)?;
    Ok(plan)
}

/// Whoever can change root's config can run a program as root. `--check` starts nothing, so it only warns.
fn guarded_plan(config: &Translation, options: &Options) -> Result<Plan> {
    let mut plan = config.plan(&options.overrides())?;
    for path in config.files.iter().filter(|_| nix::unistd::geteuid().is_root()) {
        if let Err(error) = supervisor::paths::check_only_root_writes(path) {
            let refusal = format!("root will not run with the config {}: {error}", path.display());
            anyhow::ensure!(options.check, refusal);
            plan.warnings.push(refusal);
        }
    }
    Ok(plan)
}

fn run(invocation: Invocation, plan: Plan) -> Result<ExitCode> {
    let Invocation { options, plan: replan, write_pid_file } = invocation;
    let replan = Box::new(move || replan().and_then(crate::net::tls::unless_faulty));
    let pid_file = options
        .pid_file
        .as_ref()
        .map_or_else(|| Ok(plan.settings.run_dir.join("ringlogd.pid")), std::path::absolute)?;
    let starter = match options.foreground || options.standalone.is_some() {
        true => None,
        false => match background::detach()? {
            background::Side::Starter(status) => return Ok(status),
            background::Side::Daemon(starter) => Some(starter),
        },
    };
    let on_ready = move || {
        options.standalone.as_deref().into_iter().for_each(explain_standalone);
        background::notify_service_manager();
        starter.into_iter().for_each(background::Starter::release);
    };
    let pid_file = write_pid_file.then_some(pid_file);
    supervisor::run(Launch { plan, replan, pid_file, echo: Echo::Stderr, on_ready: Some(Box::new(on_ready)) })?;
    Ok(ExitCode::SUCCESS)
}

fn explain_standalone(folder: &Path) {
    let folder = folder.display();
    println!(
        "Listening on {folder}/log.sock and on 127.0.0.1:5514 (UDP and TCP). Ctrl-C stops it. In another terminal:"
    );
    println!("    logger -u {folder}/log.sock hello");
    println!("    cat {folder}/messages");
    println!("    ringlogctl --run-dir {folder}/run status");
}
