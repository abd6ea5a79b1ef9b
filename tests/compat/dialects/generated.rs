//! Random programs in rsyslog's language must make the same bytes of random messages in rsyslog, in ringlogd, and in
//! ringlogd with the converted config. `RINGLOGD_SCRIPT_SEED` and `RINGLOGD_SCRIPT_PROGRAMS` choose another run.

mod expressions;
mod messages;
mod programs;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use self::programs::Program;
use super::host::Host;
use crate::harness::{Peer, Process, Sender, net, skip, wait_until};

const CONFIG: &str = "/etc/rsyslog.conf";
const PORT: u16 = 10514;
/// Each is a ruleset, which takes the messages that have its name for their host.
const PROGRAMS_IN_A_CONFIG: u64 = 50;
const SHOWN_DIFFERENCES: usize = 6;

type Files = BTreeMap<String, Vec<u8>>;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn config(programs: &[Program], is_case_sensitive: bool) -> String {
    let definitions: String = programs.iter().map(|program| program.text.as_str()).collect();
    let call = |Program { name, .. }: &Program| format!("if $hostname == \"{name}\" then call {name}\n");
    let (calls, case) = (programs.iter().map(call).collect::<String>(), if is_case_sensitive { "on" } else { "off" });
    format!(
        "global(variables.caseSensitive=\"{case}\")\nmodule(load=\"imtcp\")\n{}{definitions}\
         ruleset(name=\"main\") {{\n{calls}if $hostname == \"last\" then /var/log/last\n}}\n\
         input(type=\"imtcp\" address=\"127.0.0.1\" port=\"{PORT}\" ruleset=\"main\")\n",
        programs::PREAMBLE
    )
}

fn files_after(host: &Host, mut daemon: Process, programs: &[Program]) -> Files {
    net::wait_for_tcp(PORT);
    let messages: String = programs.iter().flat_map(|program| &program.messages).map(|it| format!("{it}\n")).collect();
    let mut sender = Sender::tcp(PORT);
    sender.send_raw(messages + "<13>1 2026-03-04T09:15:02Z last app - - - done\n");
    wait_until("the last message", || {
        assert_eq!(daemon.exit_status(), None, "the daemon exited, with the programs from {} on", programs[0].name);
        host.scratch.read("/var/log/last").contains("done")
    });
    assert!(daemon.terminate().success());
    let read = host.log_files().into_iter().map(|path| (path.display().to_string(), fs::read(path).unwrap()));
    let files = read.filter(|(_, bytes)| !bytes.is_empty()).collect();
    host.clear_logs();
    files
}

/// The first line that differs in a file of the program's, if one does.
fn difference(program: &Program, ours: &Files, theirs: &Files) -> Option<String> {
    let directory = format!("/var/log/{}/", program.name);
    let paths = BTreeSet::from_iter(ours.keys().chain(theirs.keys()).filter(|path| path.starts_with(&directory)));
    let path = paths.into_iter().find(|&path| ours.get(path) != theirs.get(path))?;
    let line = |files: &Files, number| {
        let line = files.get(path)?.split_inclusive(|byte| *byte == b'\n').nth(number)?;
        Some(line.escape_ascii().to_string().replace("\\\"", "\""))
    };
    let number = (0..).find(|&number| line(ours, number) != line(theirs, number))?;
    let [ours, theirs] = [ours, theirs].map(|files| line(files, number).unwrap_or_default());
    let messages = program.messages.join("\n");
    Some(format!("{}{messages}\nline {} of {path}\n  has {ours}\n  not {theirs}\n", program.text, number + 1))
}

#[test]
fn generated_programs_give_rsyslogs_bytes() {
    if skip::without_peer(Peer::Rsyslog) {
        return;
    }
    Host::with(|host| {
        let (seed, count) = (setting("RINGLOGD_SCRIPT_SEED", 1), setting("RINGLOGD_SCRIPT_PROGRAMS", 100));
        let (mut differences, mut lines) = (Vec::new(), 0);
        host.put("/etc/names.json", programs::NAMES);
        host.put("/etc/levels.json", programs::LEVELS);
        for round in 0..count.div_ceil(PROGRAMS_IN_A_CONFIG) {
            // One `call_indirect` changes how all the rulesets of a config are translated.
            let numbers = (round * PROGRAMS_IN_A_CONFIG..count).take(PROGRAMS_IN_A_CONFIG as usize);
            let programs = Vec::from_iter(numbers.map(|number| Program::new(seed, number, round % 2 == 1)));
            host.put(CONFIG, &config(&programs, round % 3 == 1));
            let theirs = files_after(host, host.start_rsyslog(), &programs);
            let complaints = host.scratch.read("rsyslog.stderr");
            let is_fault = |line: &&str| line.contains("error during parsing") && !line.contains("always-true");
            assert_eq!(complaints.lines().find(is_fault), None);
            let ours = files_after(host, host.start("rsyslogd", &["-n", "-iNONE"]), &programs);
            let ron = host.convert(CONFIG);
            let converted = files_after(host, host.start("ringlogd", &["--foreground", "--config", &ron]), &programs);
            let in_ron = |program| Some(difference(program, &converted, &theirs)? + "as RON\n");
            differences.extend(programs.iter().filter_map(|it| difference(it, &ours, &theirs).or_else(|| in_ron(it))));
            lines += theirs.values().flatten().filter(|byte| **byte == b'\n').count() as u64;
        }
        println!("seed {seed}: {count} programs wrote {lines} lines, and {} differ", differences.len());
        differences.sort_by_key(String::len);
        assert!(differences.is_empty(), "{}", differences[..differences.len().min(SHOWN_DIFFERENCES)].join("\n"));
        assert!(lines > 5 * count, "the programs wrote only {lines} lines");
    });
}
