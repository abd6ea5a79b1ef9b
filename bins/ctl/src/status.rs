//! `status`: the daemon's state as tables.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use ringlog_ipc::control::newer_binary_remark;
use ringlog_ipc::status::{DaemonState, OutputStatus, Status};

use super::client;
use super::text::{Table, counted, local_time, or_dash, safe, size, span};

pub fn run(run_dir: &Path, json: bool, out: &mut impl Write) -> Result<ExitCode> {
    let status = client::status(run_dir)?;
    let text = match (json, status.state) {
        (true, _) => serde_json::to_string(&status)? + "\n",
        (false, DaemonState::Stopped) => format!("ringlogd is stopped (run_dir {})\n", run_dir.display()),
        (false, _) if status.processes.is_empty() => headline(&status) + "\n",
        (false, _) => {
            let mut tables = [processes, inputs, queues, outputs].map(|table| table(&status).to_string()).to_vec();
            tables.extend((!status.rules.is_empty()).then(|| rules(&status).to_string()));
            let remarks = [refusal, held_back, damage, dead_letters].map(|remark| remark(&status)).concat();
            format!("{}\n{remarks}\n{}", headline(&status), tables.join("\n"))
        }
    };
    // The exit status is the answer, even when nobody reads the text.
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    written.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
    Ok(ExitCode::from(match status.state {
        DaemonState::Dead => 1,
        DaemonState::Stopped => 3,
        _ => 0,
    }))
}

pub fn headline(status: &Status) -> String {
    let last_known = match status.updated {
        0 => "nothing more is known".to_owned(),
        updated => format!("this is its last known state, from {}", local_time(updated)),
    };
    match status.state {
        DaemonState::Stopped => "ringlogd is stopped".to_owned(),
        DaemonState::Dead => format!("ringlogd is dead: it ended without a clean stop; {last_known}"),
        DaemonState::Unresponsive => format!("ringlogd does not answer; {last_known}"),
        state => format!(
            "ringlogd {} is {}: up {}, model {}, {}",
            status.version,
            state.name(),
            span(status.updated - status.started),
            status.model,
            counted(status.reloads, "reload")
        ),
    }
}

fn refusal(status: &Status) -> String {
    let section = |heading: &str, texts: &[String]| {
        let lines = texts.iter().flat_map(|text| text.lines()).map(|line| format!("  {}\n", safe(line)));
        if texts.is_empty() { String::new() } else { format!("{heading}:\n{}", String::from_iter(lines)) }
    };
    section("The latest reload was refused, and an earlier config is in force", status.refusal.as_slice())
        + &section("Parts of the config are left out", &status.left_out)
        + &String::from_iter(
            status.newer_binary.iter().map(|path| format!("Note: {}.\n", safe(newer_binary_remark(path)))),
        )
}

fn held_back(status: &Status) -> String {
    if status.held_back { "A spool is full, and `when_full: Block` is holding back the inputs.\n" } else { "" }
        .to_owned()
}

fn damage(status: &Status) -> String {
    match status.damaged_files {
        0 => String::new(),
        files => format!("Found damaged: {}; the daemon's own messages name them.\n", counted(files, "stored file")),
    }
}

fn dead_letters(status: &Status) -> String {
    match status.outputs.values().map(|output| output.dead_letters).sum() {
        0 => String::new(),
        count => {
            format!("Refused and kept so far: {}; see `ringlogctl dead-letters list`.\n", counted(count, "record"))
        }
    }
}

fn processes(status: &Status) -> Table {
    let mut table = Table::new(&["PROCESS", ">PID", "USER", "SANDBOX", ">RESTARTS", "LAST EXIT"]);
    for process in &status.processes {
        let (pid, user) = (or_dash(process.pid), or_dash(process.user.as_ref()));
        let (sandbox, last_exit) = (or_dash(Some(layers(&process.sandbox))), or_dash(process.last_exit.as_ref()));
        table.row(&[&process.name(), &pid, &user, &sandbox, &process.restarts, &last_exit]);
    }
    table
}

/// `landlock-paths` and `landlock-tcp` become `landlock-paths+tcp`.
fn layers(layers: &[String]) -> String {
    let families = layers.chunk_by(|one, other| one.split('-').next() == other.split('-').next());
    let join = |family: &[String]| {
        let others = family[1..].iter().filter_map(|layer| layer.split_once('-'));
        others.fold(family[0].clone(), |text, (_, part)| text + "+" + part)
    };
    families.map(join).collect::<Vec<_>>().join(", ")
}

fn inputs(status: &Status) -> Table {
    let mut table = Table::new(&["INPUT", ">RECEIVED", ">DROPPED", ">KERNEL DROPPED", ">CONNECTIONS", "ERROR"]);
    for (name, input) in &status.inputs {
        let error = or_dash(input.error.as_ref());
        table.row(&[name, &input.received, &input.dropped, &input.kernel_dropped, &input.connections, &error]);
    }
    table
}

fn rules(status: &Status) -> Table {
    let mut table = Table::new(&["RULE", ">DROPPED", ">FAILED", ">LIMITED"]);
    for (name, rule) in &status.rules {
        table.row(&[name, &rule.dropped, &rule.failed, &rule.limited]);
    }
    table
}

fn queues(status: &Status) -> Table {
    let mut table = Table::new(&["QUEUE FROM", "TO", ">RING", ">FILL", ">SPOOL", ">OLDEST", "FOR"]);
    for queue in &status.queues {
        let (ring, fill) = (size(queue.ring_size), format!("{:.0}%", 100.0 * queue.fill()));
        let target =
            or_dash(Some(if queue.consumer.is_some() { queue.outputs.join(", ") } else { queue.target.clone() }));
        let oldest = or_dash(queue.oldest_age_seconds.map(|age| span(age as i64)));
        table.row(&[
            &queue.producer,
            &queue.consumer_label(),
            &ring,
            &fill,
            &size(queue.spool_bytes),
            &oldest,
            &target,
        ]);
    }
    table
}

fn outputs(status: &Status) -> Table {
    let mut table =
        Table::new(&["OUTPUT", "STATE", ">ROUTED", ">WRITTEN", ">DROPPED", ">WAITING", ">QUEUED", "LAST ERROR"]);
    for (name, output) in &status.outputs {
        let OutputStatus { routed, written, dropped, queued, .. } = output;
        let (bytes, error) = (size(output.queued_bytes), or_dash(output.last_error.as_ref()));
        table.row(&[name, &output.state_name(), routed, written, dropped, queued, &bytes, &error]);
    }
    table
}
