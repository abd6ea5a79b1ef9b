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
pub use options::Options;
use ringlog_ipc::planner::Planned;
use ringlog_plan::{Destination, Plan};
use ringlog_supervisor::{Echo, Launch};

pub fn main() -> ExitCode {
    if let Some(status) = ringlog_child::run_if_child(crate::roles::start) {
        return status;
    }
    let invocation =
        compat::translate(std::env::args_os().collect()).unwrap_or_else(|| Invocation::new(Options::parse()));
    let detaches = detaches(&invocation.options);
    let warn = |plan: &mut Plan| plan.warnings.extend(detaches.then(|| stdout_warning(plan)).flatten());
    let outcome = match invocation.options.check {
        true => (invocation.plan)().map(|mut plan| {
            warn(&mut plan);
            print(&plan)
        }),
        false => invocation.planner.first_plan().map(|mut planned| {
            warn(&mut planned.plan);
            run(invocation, planned).inspect_err(|error| eprintln!("ringlogd: {error:#}")).unwrap_or(ExitCode::FAILURE)
        }),
    };
    outcome.inspect_err(|refusal| eprintln!("{refusal:#}")).unwrap_or(ExitCode::from(ringlog_ipc::CANNOT_RUN))
}

/// When PID 1 exits, the kernel kills every other process in its namespace.
fn detaches(options: &Options) -> bool {
    !(options.foreground || options.standalone.is_some() || std::process::id() == 1)
}

fn stdout_warning(plan: &Plan) -> Option<String> {
    let output = plan.outputs.iter().find(|output| matches!(output.to, Destination::Stdout(_)))?;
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
    ringlog_supervisor::run(Launch {
        planned,
        planner: Box::new(move |request, tables| planner.plan(request, tables).map_err(|error| format!("{error:#}"))),
        forked_code: ringlog_helper::FORKED_CODE,
        pid_file: write_pid_file.then_some(pid_file),
        echo: Echo::Stderr,
        on_ready: Some(Box::new(on_ready)),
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
