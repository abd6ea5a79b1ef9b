//! ringlogd and journald take the same datagrams, and answer the same questions about them.

use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Instant;

use jiff::Timestamp;

use crate::bench::Bench;
use crate::contender::{Contender, Running};
use crate::corpus::{self, COMMON_WORD, MESSAGES_A_DAY, RARE_WORD, text_of};
use crate::harness::{Scratch, find_program, run as run_program, wait_until};
use crate::table::{Outcome, Table};
use crate::users::{Message, UIDS, Users};
use crate::{journald, meter, query};

const CONFIG: &str = r#"(
    state_dir: "$DIR/state",
    inputs: {"in": Unix(path: "$DIR/in.sock", rate: (per_second: 0))},
    outputs: {"out": (from: ["in"], to: File(path: "$DIR/logs/out", index: true, seal: true), format: Rfc3339)},
)"#;

enum Question {
    LastOf(u32),
    Between(Timestamp, Timestamp, u32),
    Word(&'static str),
}

pub fn run(bench: &Bench) -> Table {
    if !nix::unistd::geteuid().is_root() {
        return Table::skipped("root");
    }
    if journald::program().is_none() {
        return Table::skipped("systemd-journald");
    }
    if let Some(missing) = ["journalctl", "unshare", "setpriv"].into_iter().find(|name| find_program(name).is_none()) {
        return Table::skipped(missing);
    }
    let messages = Vec::from_iter(corpus::messages(bench.scaled(1_000_000)));
    let mut table = bench.vary(&["ringlogd", "journald"], |&name| match name {
        "ringlogd" => measure(Contender::Ringlogd.start(Scratch::new(), CONFIG), "in.sock", &messages),
        _ => measure(journald::start(), journald::SOCKET, &messages),
    });
    table.rows[1].is_peer = true;
    table
}

fn measure(mut running: Running, socket: &str, messages: &[Message]) -> Outcome {
    let texts = Vec::from_iter(messages.iter().map(|message| text_of(str::from_utf8(&message.bytes).unwrap())));
    let (users, count) = (Users::connect(&running.path(socket)), messages.len());
    meter::warm_page_cache(&running);
    let (cpu_before, start) = (running.cpu_time(), Instant::now());
    messages.iter().for_each(|message| users.send(message));
    wait_until("the last message to be found", || {
        let last = run_program(&mut command(&running, Question::LastOf(messages[count - 1].uid)));
        text_of(last.stdout.trim_end()) == texts[count - 1]
    });
    let (elapsed, cpu) = (start.elapsed(), running.cpu_time() - cpu_before);
    running.stop();

    let files = ["logs", "state/index", "state/seal"].map(|dir| running.files_in(dir)).concat();
    let disk: u64 = files.iter().map(|file| file.metadata().unwrap().blocks() * 512).sum();
    let (times, stored): (Vec<Timestamp>, Vec<String>) = stored(&running).into_iter().unzip();
    let outcome = Outcome::default()
        .gain("lines/s", count as f64 / elapsed.as_secs_f64())
        .cost("CPU s/million", cpu.as_secs_f64() * 1e6 / count as f64)
        .cost("disk MB", disk as f64 / f64::from(1 << 20))
        .fault_if(stored != texts, "what is stored differs from what was sent");

    // They were sent flat out, so a minute is the time in which a minute's share of a day's messages was received.
    let (first, uid) = (times.len() / 2, UIDS.start + 7);
    let (since, until) = (times[first], times[(first + MESSAGES_A_DAY as usize / 1440).min(times.len() - 1)]);
    let is_in_minute =
        |at: usize| messages[at].uid == uid && times.get(at).is_some_and(|it| (since..=until).contains(it));
    let ask = |outcome: Outcome, name, question, is_wanted: &dyn Fn(usize) -> bool| {
        let answer = query::timed(&running, &command(&running, question));
        let wanted = (0..count).filter(|&at| is_wanted(at)).map(|at| texts[at]);
        let is_right = answer.lines.iter().map(|line| text_of(line)).eq(wanted);
        outcome.cost(name, answer.milliseconds).fault_if(!is_right, &format!("a wrong answer ({name})"))
    };
    let outcome = ask(outcome, "uid's minute ms", Question::Between(since, until, uid), &is_in_minute);
    let outcome = ask(outcome, "rare word ms", Question::Word(RARE_WORD), &|at| texts[at].contains(RARE_WORD));
    ask(outcome, "common word ms", Question::Word(COMMON_WORD), &|at| texts[at].contains(COMMON_WORD))
}

fn command(running: &Running, question: Question) -> Command {
    let search = running.ringlogd().map(|daemon| query::ringlogctl(daemon, "search"));
    let is_ours = search.is_some();
    let of = |uid| if is_ours { format!("--uid={uid}") } else { format!("_UID={uid}") };
    let at = |time: Timestamp| if is_ours { time.to_string() } else { time.strftime("%F %T%.6f UTC").to_string() };
    let mut command = search.unwrap_or_else(|| journald::journalctl(running));
    match question {
        Question::LastOf(uid) => command.args(["--lines=1", &of(uid)]),
        Question::Between(since, until, uid) => command.args(["--since", &at(since), "--until", &at(until), &of(uid)]),
        Question::Word(word) if is_ours => command.arg(word),
        Question::Word(word) => command.args(["--case-sensitive=true", "--grep", word]),
    };
    command
}

/// Each message's time of receipt and text. Reading them also warms the page cache.
fn stored(running: &Running) -> Vec<(Timestamp, String)> {
    if running.ringlogd().is_some() {
        let parse = |line: &str| (line.split(' ').next().unwrap().parse().unwrap(), text_of(line).to_owned());
        return running.read("logs/out").lines().map(parse).collect();
    }
    let parse = |line: &String| {
        let entry: serde_json::Value = serde_json::from_str(line).unwrap();
        let micros = entry["__REALTIME_TIMESTAMP"].as_str().unwrap().parse().unwrap();
        (Timestamp::from_microsecond(micros).unwrap(), entry["MESSAGE"].as_str().unwrap().to_owned())
    };
    let all = ["--output=json", "--output-fields=MESSAGE", "_TRANSPORT=syslog"];
    query::timed(running, journald::journalctl(running).args(all)).lines.iter().map(parse).collect()
}
