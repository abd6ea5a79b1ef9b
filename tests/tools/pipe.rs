//! `ringlog-pipe`: what passes through it, how it stops, and how instances follow one another.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::killpg;
use nix::unistd::Pid;

use crate::harness::handlers::{COPY, DIES_OF_POISON, GATED, handler_pids, install};
use crate::harness::namespace::{self, Tmpfs};
use crate::harness::{
    Load, Numbered, Process, RINGLOG_PIPE, RINGLOGCTL, Scratch, Sender, Signal, Status, procfs, run, skip, wait_for,
    wait_until,
};

/// Fails until there is a file `go`.
const DOWN: &str = r#"while IFS= read -r l; do [ -e go ] || exit 1; printf '%s\n' "$l" >> out; printf 1; done"#;
const STATE: &str = "--state-dir $DIR/state";

fn scratch(script: &str) -> Scratch {
    let scratch = Scratch::new();
    install(&scratch, script);
    scratch
}

fn command(scratch: &Scratch, flags: &str) -> Command {
    let mut command = Command::new(RINGLOG_PIPE);
    command.args(scratch.expand(&format!("{flags} -- sh $DIR/handler")).split_whitespace());
    command.current_dir(scratch.dir()).env("TMPDIR", scratch.path("h")).process_group(0);
    command
}

fn spawn(scratch: &Scratch, command: &mut Command, input: impl Into<Stdio>) -> Process {
    Process::spawn(command.stdin(input), &scratch.path("pipe.stderr"))
}

fn start(scratch: &Scratch, flags: &str) -> (Process, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    (spawn(scratch, &mut command(scratch, flags), reader), writer)
}

/// Its exit status.
fn feed(scratch: &Scratch, command: &mut Command, bytes: &[u8]) -> i32 {
    let mut pipe = spawn(scratch, command, Stdio::piped());
    pipe.take_stdin().write_all(bytes).unwrap();
    pipe.wait().code().unwrap()
}

fn wait_for_status(scratch: &Scratch, what: &str, condition: impl Fn(&Status) -> bool) -> Status {
    wait_for(what, || {
        let answer =
            run(Command::new(RINGLOGCTL).arg("--run-dir").arg(scratch.path("state/run")).args(["status", "--json"]));
        let status = Status { json: serde_json::from_str(&answer.stdout).ok()? };
        (status.json["state"] == "running" && condition(&status)).then_some(status)
    })
}

fn wait_for_received(scratch: &Scratch, count: u64) -> Status {
    wait_for_status(scratch, "the lines to be queued", |status| status.input("stdin", "received") == count)
}

#[test]
fn bytes_pass_unchanged_and_a_last_line_needs_no_newline() {
    let scratch = scratch("exec cat > out");
    let every_byte: Vec<u8> = (0..=255).filter(|&byte| byte != b'\n').collect();
    let odd = b"\n\n<13>Mar  4 09:15:02 h t: x\r\n12 <1>counted\n nul\0\n\xef\xbb\xbfbom \t\n";
    let input = [&every_byte[..], odd, &vec![b'x'; 1 << 20], b"\nlast"].concat();
    assert_eq!(feed(&scratch, &mut command(&scratch, "--handlers 1 --protocol none"), &input), 0);
    assert!(fs::read(scratch.path("h/out")).unwrap() == [&input[..], b"\n"].concat());
    assert_eq!(scratch.read("pipe.stderr"), "");
}

#[test]
fn line_past_the_limit_is_cut_and_reported_in_the_log_file() {
    let scratch = scratch("echo hello >&2; exec cat > out");
    let input = [&vec![b'x'; 3 << 20][..], b"\nnext\n"].concat();
    assert_eq!(feed(&scratch, &mut command(&scratch, "--handlers 1 --protocol none --log $DIR/log"), &input), 0);
    assert!(scratch.lines("h/out") == ["x".repeat(1 << 20), "next".to_owned()]);
    assert!(scratch.read("log").contains("cut at the limit of 1048576 bytes"));
    assert!(scratch.read("log").contains("ringlog-pipe: output handlers: a handler says: hello"));
    assert_eq!(scratch.read("pipe.stderr"), "");
}

#[test]
fn new_flag_spellings_deliver_what_the_old_ones_kept() {
    let scratch = scratch(DOWN);
    let mut old = command(&scratch, "--handlers 1 --linger 100ms --protocol byte --hold");
    assert_eq!(feed(&scratch, &mut old, b"kept\n"), 75);
    fs::write(scratch.path("h/go"), "").unwrap();
    assert_eq!(feed(&scratch, &mut command(&scratch, "--handlers 1 --protocol ack --block"), b"new\n"), 0);
    assert_eq!(scratch.lines("h/out"), ["kept", "new"]);
}

#[test]
fn no_ack_takes_a_line_as_delivered_once_it_is_read() {
    let scratch = scratch("exec cat > out");
    assert_eq!(feed(&scratch, &mut command(&scratch, "--handlers 1 --protocol no-ack"), b"line\n"), 0);
    assert_eq!(scratch.lines("h/out"), ["line"]);
}

#[test]
fn plain_php_handler_works_unchanged() {
    if skip::without_program("php") {
        return;
    }
    let scratch = scratch("exec php $DIR/handler.php");
    scratch.write(
        "handler.php",
        "<?php while (($line = fgets(STDIN)) !== false) { file_put_contents('out', $line, FILE_APPEND); echo '1'; }",
    );
    let mut lines = Numbered::default();
    assert_eq!(feed(&scratch, &mut command(&scratch, ""), &lines.lines(2000)), 0);
    let counts = scratch.counts("h/out", &[lines.sent()]);
    assert_eq!((counts.delivered, counts.repeated, counts.damaged), (2000, 0, 0));
    assert_eq!(handler_pids(&scratch, 5).len(), 5);
}

#[test]
fn stopped_handlers_never_hold_up_the_writer() {
    let scratch = scratch("until [ -e go ]; do sleep 0.02; done; exec cat > out");
    let (mut pipe, mut writer) = start(&scratch, &format!("{STATE} --handlers 1 --protocol none --timeout 10m"));
    let mut lines = Numbered::default();
    writer.write_all(&lines.lines(60_000)).unwrap();
    let status = wait_for_received(&scratch, 60_000);
    assert!(status.json["queues"].as_array().unwrap().iter().any(|queue| queue["spool_bytes"].as_u64() > Some(0)));
    assert_eq!(fcntl(&writer, FcntlArg::F_GETPIPE_SZ), Ok(1 << 20));
    drop(writer);
    scratch.write("h/go", "");
    assert!(pipe.wait().success());
    scratch.counts("h/out", &[lines.sent()]).assert_exact();
}

#[test]
fn end_of_input_waits_for_as_long_as_handlers_make_progress() {
    let scratch = scratch(&format!("{}; sleep 1.5; echo flushed > end", COPY.replace("; do ", "; do sleep 0.02; ")));
    let (mut lines, flags) = (Numbered::default(), "--handlers 1 --linger 10ms --deadline 10ms");
    assert_eq!(feed(&scratch, &mut command(&scratch, flags), &lines.lines(130)), 0);
    scratch.counts("h/out", &[lines.sent()]).assert_exact();
    assert_eq!(scratch.read("h/end"), "flushed\n");
}

#[test]
fn poison_is_set_aside_and_the_rest_is_delivered() {
    let (scratch, mut lines) = (scratch(DIES_OF_POISON), Numbered::default());
    let input = [lines.lines(3), b"poison\n".to_vec(), lines.lines(3)].concat();
    assert_eq!(feed(&scratch, &mut command(&scratch, &format!("{STATE} --handlers 1")), &input), 0);
    scratch.counts("h/out", &[lines.sent()]).assert_exact();
    assert_eq!(scratch.lines("state/pipe/dead-letters")[1..], ["poison"]);
}

#[test]
fn signals_to_the_group_spare_the_handlers_and_term_reads_on_to_the_end() {
    let (scratch, mut lines) = (scratch(COPY), Numbered::default());
    let (mut pipe, mut writer) = start(&scratch, "--handlers 1 --deadline 10m");
    handler_pids(&scratch, 1);
    for signal in [Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGTERM, Signal::SIGINT] {
        killpg(Pid::from_raw(pipe.pid() as i32), signal).unwrap();
        writer.write_all(&lines.lines(100)).unwrap();
        scratch.expect_exactly("h/out", &[lines.sent()]);
    }
    drop(writer);
    assert!(pipe.wait().success());
    assert_eq!((handler_pids(&scratch, 1).len(), scratch.read("pipe.stderr")), (1, String::new()));
}

#[test]
fn backlog_outlasts_the_deadline_and_a_kill() {
    let (scratch, mut lines) = (scratch(DOWN), Numbered::default());
    let flags = format!("{STATE} --handlers 1 --deadline 50ms");
    for is_killed in [false, true] {
        let (mut pipe, mut writer) = start(&scratch, &flags);
        writer.write_all(&lines.lines(100)).unwrap();
        wait_for_received(&scratch, 100);
        if is_killed { drop(pipe) } else { assert!(pipe.terminate().success()) }
    }
    scratch.write("h/go", "");
    assert_eq!(feed(&scratch, &mut command(&scratch, &flags), &lines.lines(100)), 0);
    scratch.counts("h/out", &[lines.sent()]).assert_exact();
}

#[test]
fn overlapping_instance_takes_its_lines_at_once_and_adopts_the_backlog() {
    let (scratch, mut lines) = (scratch(DOWN), Numbered::default());
    let flags = format!("{STATE} --handlers 2 --deadline 50ms");
    let (mut old, mut old_writer) = start(&scratch, &flags);
    old_writer.write_all(&lines.lines(100)).unwrap();
    wait_for_received(&scratch, 100);
    let (mut new, mut new_writer) = start(&scratch, &flags);
    new_writer.write_all(&lines.lines(70)).unwrap();
    wait_for_received(&scratch, 70);
    assert!(old.terminate().success());
    scratch.write("h/go", "");
    scratch.wait_for_all("h/out", &[lines.sent()]);
    drop(new_writer);
    assert!(new.wait().success());
    assert_eq!(scratch.counts("h/out", &[lines.sent()]).repeated, 0);
}

#[test]
fn instances_that_share_a_pipe_take_turns_and_tear_no_line() {
    let scratch = scratch(COPY);
    let (reader, writer): (PipeReader, _) = io::pipe().unwrap();
    let flags = format!("{STATE} --deadline 10m --handlers 2 --window 20");
    let mut old = spawn(&scratch, &mut command(&scratch, &flags), reader.try_clone().unwrap());
    let load = Load::start(Sender::stream(writer), 2000);
    scratch.wait_for_lines("h/out", 100);
    let mut new = spawn(&scratch, &mut command(&scratch, &flags), reader);
    assert!(old.terminate().success());
    wait_for_status(&scratch, "the successor to read", |status| status.input("stdin", "received") > 0);
    let sent = load.finish().sent();
    assert!(new.wait().success());
    let counts = scratch.counts("h/out", &[sent]);
    assert_eq!((counts.lost, counts.repeated, counts.damaged, counts.other_lines), (0, 0, 0, 0));
}

#[test]
fn pipes_with_default_directories_never_get_each_others_lines() {
    let scratch = scratch(&DOWN.replace(">> out", r#">> "out$1$SITE""#));
    let pipe = |argument: &str, site: &str, login: &str| {
        let mut command = command(&scratch, "--handlers 1 --linger 10ms");
        command.arg(argument).env("SITE", site).env("SSH_CONNECTION", login);
        command
    };
    assert_eq!(feed(&scratch, &mut pipe("a", "1", "first"), b"kept\n"), 75);
    scratch.write("h/go", "");
    assert_eq!(feed(&scratch, &mut pipe("b", "1", "first"), b"other command\n"), 0);
    assert_eq!(feed(&scratch, &mut pipe("a", "2", "first"), b"other site\n"), 0);
    assert!(scratch.read("pipe.stderr").contains("left lines under another environment"));
    assert_eq!(feed(&scratch, &mut pipe("a", "1", "second"), b"again\n"), 0);
    let outs = ["h/outa1", "h/outb1", "h/outa2"].map(|file| scratch.read(file));
    assert_eq!(outs, ["kept\nagain\n", "other command\n", "other site\n"]);
}

#[test]
fn fifo_outlasts_its_writers() {
    let (scratch, mut lines) = (scratch(COPY), Numbered::default());
    let (mut pipe, _) = start(&scratch, &format!("{STATE} --handlers 1 --fifo $DIR/fifo --deadline 10m"));
    wait_for_received(&scratch, 0);
    for _ in 0..3 {
        File::options().append(true).open(scratch.path("fifo")).unwrap().write_all(&lines.lines(50)).unwrap();
        scratch.expect_exactly("h/out", &[lines.sent()]);
    }
    assert!(pipe.terminate().success());
}

#[test]
fn no_process_keeps_root() {
    if skip::without_root() {
        return;
    }
    let scratch = scratch(&format!("echo ${{HOME-none}} >> homes; {GATED}"));
    let (reader, writer) = io::pipe().unwrap();
    let mut pipe = spawn(&scratch, command(&scratch, &format!("{STATE} --user 4321")).env("HOME", "/root"), reader);
    assert_eq!(scratch.wait_for_lines("h/homes", 5), ["none"; 5]);
    for pid in procfs::tree(pipe.pid()) {
        let field = |name| procfs::status_field(pid, name).unwrap();
        assert_eq!((field("Uid"), field("CapPrm")), ("4321\t4321\t4321\t4321".to_owned(), "0".repeat(16)));
    }
    drop(writer);
    assert!(pipe.wait().success());
    assert_eq!(run(&mut command(&scratch, "--user root")).code, 1);
}

#[test]
fn default_directory_that_others_can_write_is_refused() {
    let scratch = scratch(COPY);
    assert_eq!(feed(&scratch, &mut command(&scratch, ""), b""), 0);
    let mut dirs = fs::read_dir(scratch.path("h")).unwrap().map(|entry| entry.unwrap().path());
    fs::set_permissions(dirs.find(|path| path.is_dir()).unwrap(), fs::Permissions::from_mode(0o777)).unwrap();
    let refused = run(&mut command(&scratch, ""));
    assert!(refused.code == 1 && refused.stderr.contains("alone can write"), "{refused:?}");
}

#[test]
fn works_in_a_chroot_with_no_proc_or_dev() {
    if skip::without_program("chroot") {
        return;
    }
    namespace::private(|| {
        let (scratch, mut lines) = (Scratch::new(), Numbered::default());
        let _root = Tmpfs::mount(scratch.path("root"), 32 << 20);
        for dir in ["usr", "bin", "lib", "lib64"].into_iter().filter(|name| fs::exists(format!("/{name}")).unwrap()) {
            fs::create_dir(scratch.path(&format!("root/{dir}"))).unwrap();
            namespace::bind(format!("/{dir}"), scratch.path(&format!("root/{dir}")));
        }
        namespace::bind(RINGLOG_PIPE, scratch.write("root/ringlog-pipe", ""));
        let mut command = Command::new(crate::harness::find_program("chroot").unwrap());
        command.arg(scratch.path("root")).args(["/ringlog-pipe", "--state-dir", "/state", "--handlers", "1", "--"]);
        command.args(["sh", "-c", &format!("cd /state; {COPY}")]);
        assert_eq!(feed(&scratch, &mut command, &lines.lines(100)), 0);
        scratch.counts("root/state/out", &[lines.sent()]).assert_exact();
    });
}

#[test]
fn top_shows_the_pool() {
    if skip::without_success(Command::new("script").args(["-qfc", "true", "/dev/null"]), "script, and a pty") {
        return;
    }
    let scratch = scratch(COPY);
    let (mut pipe, mut writer) = start(&scratch, STATE);
    writer.write_all(b"one\ntwo\n").unwrap();
    wait_for_status(&scratch, "both lines", |status| status.output("handlers", "written") == 2);
    let top = scratch.expand(&format!("stty cols 120 rows 40; exec {RINGLOGCTL} --run-dir $DIR/state/run top"));
    let mut terminal = Command::new("script");
    let _top = Process::spawn(terminal.args(["-qfc", &top, "/dev/null"]).stdin(Stdio::piped()), &scratch.path("top"));
    wait_until("top to show the output", || scratch.read("top").contains("handlers"));
    drop(writer);
    assert!(pipe.wait().success());
}

#[test]
fn clean_stops_repeat_no_line_that_overtook_a_stuck_one() {
    let script = COPY.replace("; do ", "; do case $l in stuck*) [ -e go ] || exec sleep 600;; esac; ");
    let (scratch, mut lines) = (scratch(&script), Numbered::default());
    let flags = format!("{STATE} --handlers 3 --timeout 10m --deadline 10ms");
    for input in
        [[b"stuck 1\n".to_vec(), lines.lines(700), b"stuck 2\n".to_vec(), lines.lines(300)].concat(), lines.lines(1000)]
    {
        let (mut pipe, mut writer) = start(&scratch, &flags);
        writer.write_all(&input).unwrap();
        wait_for_status(&scratch, "the others to count", |status| status.output("handlers", "written") == 1000);
        assert!(pipe.terminate().success());
    }
    scratch.write("h/go", "");
    assert_eq!(feed(&scratch, &mut command(&scratch, &flags), b""), 0);
    let counts = scratch.counts("h/out", &[lines.sent()]);
    assert_eq!((counts.lost, counts.repeated, counts.other_lines), (0, 0, 2));
}

#[test]
fn one_handler_gets_past_a_run_of_poison_and_keeps_the_order() {
    let (scratch, mut lines) = (scratch(DIES_OF_POISON), Numbered::default());
    let poison = Vec::from_iter((0..20).map(|number| format!("poison {number}")));
    let input = [lines.lines(5), (poison.join("\n") + "\n").into_bytes(), lines.lines(100)].concat();
    assert_eq!(feed(&scratch, &mut command(&scratch, &format!("{STATE} --handlers 1")), &input), 0);
    scratch.counts("h/out", &[lines.sent()]).assert_exact();
    assert_eq!(scratch.lines("state/pipe/dead-letters")[1..], poison);
    assert_eq!(scratch.read("pipe.stderr").matches("no handler can take").count(), 1);
}

#[test]
fn mistakes_are_refused_at_the_start_in_the_words_of_the_command_line() {
    let scratch = scratch(COPY);
    for (flags, words) in [
        ("--dead-letters $DIR/handler/below", "cannot write --dead-letters"),
        ("--dead-letters $DIR/h", "cannot write --dead-letters"),
        ("--transaction 5", "needs --protocol omprog"),
        ("--handlers 0", "--handlers"),
        ("-- $DIR/nonesuch", "nonesuch: No such file"),
        ("-- $DIR/handler", "not an executable file"),
    ] {
        let refused = run(&mut command(&scratch, &format!("{STATE} {flags}")));
        assert!(matches!(refused.code, 1 | 2) && refused.stderr.contains(words), "{refused:?}");
    }
}

#[test]
fn dead_letters_that_cannot_be_written_are_kept_for_the_next_run() {
    let scratch = scratch(&format!("mkdir -p dead; {DIES_OF_POISON}"));
    let flags = format!("{STATE} --handlers 1 --linger 2s --dead-letters $DIR/h/dead");
    assert_eq!(feed(&scratch, &mut command(&scratch, &flags), b"poison\ngood\n"), 75);
    assert!(scratch.read("pipe.stderr").contains("cannot write dead letters"));
}

#[test]
fn spool_commands_find_what_every_instance_kept_by_either_directory() {
    let scratch = scratch(DOWN);
    let instances = [1, 2].map(|count| {
        let (pipe, mut writer) = start(&scratch, &format!("{STATE} --handlers 1 --deadline 10ms"));
        writer.write_all(&b"kept\n".repeat(count)).unwrap();
        wait_for_received(&scratch, count as u64);
        (pipe, writer)
    });
    instances.iter().for_each(|(pipe, _)| pipe.signal(Signal::SIGTERM));
    instances.into_iter().for_each(|(mut pipe, _)| assert!(pipe.wait().success()));
    let ctl = |words: &str| run(Command::new(RINGLOGCTL).args(scratch.expand(words).split(' ')));
    for dirs in ["--run-dir $DIR/state/run", STATE, &format!("--run-dir $DIR/state/run {STATE}")] {
        assert_eq!(ctl(&format!("spool {dirs} list")).success().matches("\nhandlers ").count(), 2);
        assert_eq!(ctl(&format!("spool {dirs} cat handlers --format raw")).success(), "kept\n".repeat(3));
    }
    assert!(ctl(&format!("spool --run-dir $DIR/other {STATE} drop handlers")).stderr.contains("another run_dir"));
}

#[test]
fn pipe_does_not_give_up_on_a_handler_that_is_only_slow() {
    let scratch = scratch(GATED);
    let mut command = command(&scratch, &format!("--handlers 1 --linger 10ms --timeout 10m {STATE}"));
    let mut pipe = spawn(&scratch, &mut command, File::open(scratch.write("input", "slow\n")).unwrap());
    scratch.wait_for_text("pipe.stderr", "has taken no line");
    let mut status = Command::new(RINGLOGCTL);
    status.arg("--run-dir").arg(scratch.path("state/run")).args(["status", "--json"]);
    // Together these take far longer than `--linger`.
    for _ in 0..20 {
        let json: serde_json::Value = serde_json::from_str(&run(&mut status).success()).unwrap();
        assert!(json["state"] == "running" && json["outputs"]["handlers"]["state"] == "unreachable", "{json}");
    }
    scratch.write("h/go", "");
    assert!(pipe.wait().success());
    assert_eq!(scratch.read("h/out"), "slow\n");
}
