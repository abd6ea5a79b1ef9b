//! `ringlogd`: from the command line to a running supervisor.

mod background;
mod compat;
mod options;
mod planning;

use std::cell::RefCell;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Result;
use clap::Parser;
use ringlog_config::plan::Plan;
use ringlog_config::{DEFAULT_CONFIG, Opener, Translation, builtin};

pub use options::Options;
use planning::Planner;

use ringlog_supervisor::{self as supervisor, Echo, Launch};

/// Reads the config. It runs again at each reload.
type Read = Rc<dyn Fn(&Opener) -> Result<Translation>>;

/// What a command line asks for, whichever daemon's flags it was written in.
pub struct Invocation {
    pub options: Options,
    /// What `--check` prints.
    pub plan: Box<dyn Fn() -> Result<Plan>>,
    pub write_pid_file: bool,
    read: Read,
}

pub fn main() -> ExitCode {
    if let Some(status) = ringlog_child::run_if_child(crate::roles::start) {
        return status;
    }
    let invocation =
        compat::translate(std::env::args_os().collect()).unwrap_or_else(|| Invocation::new(Options::parse()));
    let mut planner = Planner::new(invocation.read.clone(), invocation.options.overrides());
    let plan = match if invocation.options.check { (invocation.plan)() } else { planner.plan() } {
        Ok(plan) => plan,
        Err(error) => {
            eprintln!("{error:#}");
            return ExitCode::from(ringlog_ipc::CANNOT_RUN);
        }
    };
    if invocation.options.check {
        // The reader may be `head`.
        let _ = std::io::Write::write_all(&mut std::io::stdout(), plan.to_string().as_bytes());
        return ExitCode::SUCCESS;
    }
    run(invocation, planner, plan).unwrap_or_else(|error| {
        eprintln!("ringlogd: {error:#}");
        ExitCode::FAILURE
    })
}

impl Invocation {
    pub fn new(options: Options) -> Self {
        let own = options.clone();
        Self::reading(options, Rc::new(move |opener| read_config(&own, opener)))
    }

    fn reading(options: Options, read: Read) -> Self {
        let (for_check, overrides) = (read.clone(), options.overrides());
        let plan = Box::new(move || planning::check(&for_check, &overrides));
        Invocation { options, plan, write_pid_file: true, read }
    }
}

fn read_config(options: &Options, opener: &Opener) -> Result<Translation> {
    let default = Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.symlink_metadata().is_ok());
    Ok(match (&options.standalone, options.config.as_deref().or(default)) {
        (Some(dir), _) => builtin::standalone(dir).into(),
        (None, Some(path)) => opener.read(path, options.dialect)?,
        (None, None) if options.check || nix::unistd::geteuid().is_root() => builtin::system().into(),
        (None, None) => anyhow::bail!(
            "there is no {DEFAULT_CONFIG}, and the built-in config needs root; try `--standalone DIR` or `--config FILE`"
        ),
    })
}

fn run(invocation: Invocation, planner: Planner, plan: Plan) -> Result<ExitCode> {
    let Invocation { options, write_pid_file, .. } = invocation;
    let planner = Rc::new(RefCell::new(planner));
    let for_reloads = planner.clone();
    let replan = Box::new(move || for_reloads.borrow_mut().plan().and_then(ringlog_net::tls::unless_faulty));
    let pid_file = options
        .pid_file
        .as_ref()
        .map_or_else(|| Ok(plan.settings.run_dir.join("ringlogd.pid")), std::path::absolute)?;
    // When PID 1 exits, the kernel kills every other process in its namespace.
    let starter = match options.foreground || options.standalone.is_some() || std::process::id() == 1 {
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
    let launch = Launch { plan, replan, pid_file, echo: Echo::Stderr, on_ready: Some(Box::new(on_ready)) };
    supervisor::run(launch, Box::new(move |current| planner.borrow_mut().complete(current)))?;
    Ok(ExitCode::SUCCESS)
}

fn explain_standalone(dir: &Path) {
    let dir = dir.display();
    println!("Listening on {dir}/log.sock and on 127.0.0.1:5514 (UDP and TCP). Ctrl-C stops it. In another terminal:");
    println!("    logger -u {dir}/log.sock hello");
    println!("    cat {dir}/messages");
    println!("    ringlogctl --run-dir {dir}/run status");
}
