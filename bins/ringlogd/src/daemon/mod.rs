//! `ringlogd`: from the command line to a running supervisor.

mod background;
mod compat;
mod invocation;
mod options;
mod planner;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
pub use invocation::Invocation;
use nix::sys::signal::{SigSet, Signal};
pub use options::Options;
use planner::Planner;
use ringlog_ipc::activation::ServiceManager;
use ringlog_ipc::handover::Handover;
use ringlog_ipc::planner::Planned;
use ringlog_ipc::upgrade::{Release, TRIAL_FLAG, go_back, stand_trial};
use ringlog_plan::{Endpoint, Plan};
use ringlog_supervisor::{Beginning, Echo, Launch};

pub fn main() -> ExitCode {
    if let Some(status) = ringlog_child::run_if_child(crate::roles::start).or_else(ringlog_helper::run_if_launcher) {
        return status;
    }
    if std::process::id() == 1 {
        // The kernel discards these for PID 1 unless they are blocked. The supervisor takes them once it has a plan.
        let _ = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]).thread_block();
    }
    let mut arguments = Vec::from_iter(std::env::args_os());
    let handover = Handover::inherited();
    let is_trial = !matches!(handover, Ok(None)) && arguments.get(1).is_some_and(|first| first == TRIAL_FLAG);
    arguments.extract_if(.., |it| is_trial && it == TRIAL_FLAG).for_each(drop);
    let invocation =
        compat::translate(arguments.clone()).unwrap_or_else(|| Invocation::new(Options::parse_from(arguments)));
    let outcome = handover.and_then(|handover| match handover {
        None => begin(invocation),
        Some(handover) if is_trial => stand_trial(handover, |request, tables| invocation.planner.plan(request, tables))
            .map(|()| ExitCode::SUCCESS),
        Some(handover) => Ok(report(take_over(invocation, handover))),
    });
    outcome.inspect_err(|refusal| eprintln!("{refusal:#}")).unwrap_or(ExitCode::from(ringlog_ipc::CANNOT_RUN))
}

/// An error is the config's.
fn begin(invocation: Invocation) -> Result<ExitCode> {
    let detaches = detaches(&invocation.options);
    let warn = |plan: &mut Plan| plan.warnings.extend(detaches.then(|| stdout_warning(plan)).flatten());
    match invocation.options.check {
        true => (invocation.plan)().map(|mut plan| {
            warn(&mut plan);
            print(&plan)
        }),
        false => invocation.planner.first_plan().map(|mut planned| {
            warn(&mut planned.plan);
            report(run(invocation, planned))
        }),
    }
}

fn report(outcome: Result<ExitCode>) -> ExitCode {
    outcome.inspect_err(|error| eprintln!("ringlogd: {error:#}")).unwrap_or(ExitCode::FAILURE)
}

/// When PID 1 exits, the kernel kills every other process in its namespace.
fn detaches(options: &Options) -> bool {
    !(options.foreground || options.standalone.is_some() || std::process::id() == 1)
}

fn stdout_warning(plan: &Plan) -> Option<String> {
    let is_stdout = |path: &Path| ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].map(Path::new).contains(&path);
    let output = plan.outputs.iter().find(|output| match output.to.profile().endpoint {
        Endpoint::File(path) => path.fixed().is_some_and(is_stdout),
        Endpoint::Fifo(path) | Endpoint::Shared(path) => is_stdout(path),
        _ => false,
    })?;
    Some(format!(
        "output {:?}: standard output is /dev/null once the daemon detaches, so its lines are discarded; start the daemon \
         with --foreground, or with -n as rsyslogd",
        output.name
    ))
}

fn print(plan: &Plan) -> ExitCode {
    // The reader may be `head`.
    let _ = std::io::Write::write_all(&mut std::io::stdout(), plan.to_string().as_bytes());
    ExitCode::SUCCESS
}

fn run(Invocation { options, write_pid_file, planner, .. }: Invocation, planned: Planned) -> Result<ExitCode> {
    let usual_pid_file = planned.plan.settings.run_dir.join("ringlogd.pid");
    let pid_file = std::path::absolute(options.pid_file.as_ref().unwrap_or(&usual_pid_file))?;
    // What it has passed is for this pid.
    let manager = ServiceManager::inherited();
    let starter = match detaches(&options) {
        false => None,
        true => match background::detach()? {
            background::Side::Starter(status) => return Ok(status),
            background::Side::Daemon(starter) => Some(starter),
        },
    };
    let on_ready = move || {
        options.standalone.as_deref().into_iter().for_each(explain_standalone);
        background::notify_service_manager();
        starter.into_iter().for_each(background::Starter::release);
    };
    supervise(planned, planner, Beginning::Start(write_pid_file.then_some(pid_file), manager), Some(Box::new(on_ready)))
}

fn take_over(invocation: Invocation, mut handover: Handover) -> Result<ExitCode> {
    let planned = handover.take("next").and_then(Release::into_plan);
    let (planned, differs) = planned.map_err(|error| go_back(&mut handover, error))?;
    supervise(planned, invocation.planner, Beginning::Upgrade(handover, differs), None)
}

fn supervise(
    planned: Planned,
    planner: Planner,
    beginning: Beginning,
    on_ready: Option<Box<dyn FnOnce()>>,
) -> Result<ExitCode> {
    ringlog_supervisor::run(Launch {
        planned,
        planner: Box::new(move |request, tables| planner.plan(request, tables).map_err(|error| format!("{error:#}"))),
        forked_code: ringlog_helper::FORKED_CODE,
        beginning,
        echo: Echo::Stderr,
        on_ready,
        stop_policy: None,
    })?;
    Ok(ExitCode::SUCCESS)
}

fn explain_standalone(dir: &Path) {
    let dir = dir.display();
    println!("Listening on {dir}/log.sock and on 127.0.0.1:5514 (UDP and TCP). Ctrl-C stops it. In another terminal:");
    println!("    logger -u {dir}/log.sock hello");
    println!("    cat {dir}/messages");
    println!("    ringlogctl --run-dir {dir}/run status");
}
