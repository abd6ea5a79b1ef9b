//! Which senders are proven, and how the lines of the others are marked.

use std::fs;
use std::process::Command;

use super::{Program, USER, WEB, config, without_setpriv};
use crate::harness::{Daemon, Signal, namespace, procfs, run, signal, skip, wait_until};

const PROVING: &str = r#"Unix(path: "$DIR/log.sock", prove_auth: ())"#;

#[test]
fn only_root_and_running_setuid_programs_on_the_list_are_proven() {
    if without_setpriv() {
        return;
    }
    for model in [1, 6] {
        let daemon = Daemon::start(&config(&format!("model: {model},"), PROVING));
        let start = |real, effective| Program::start(&daemon, "log.sock", real, effective);
        // With two uids a process cannot be dumped, and the files in its /proc directory are root's.
        let (root, setuid, user, undumpable) = (start(0, 0), start(USER, 0), start(USER, USER), start(USER, WEB));
        let cases = [
            (&root, "<38>sshd[1]: a", "true sshd a"),
            (&setuid, "<85>Mar  4 09:15:02 sudo: b", "true sudo b"),
            (&setuid, "<38>sshd[1]: c", "false sshd [uid 5001] c"),
            (&setuid, "<37>1 - - su 7 - - d", "true su d"),
            (&setuid, "<37>1 - su sshd 7 - - e", "false sshd [uid 5001] e"),
            (&setuid, "<37>Mar  4 09:15:02 sshd su[7]: f", "false su [uid 5001] f"),
            (&setuid, "<37>su/x: g", "false su/x [uid 5001] g"),
            (&setuid, "<13>sudo: h", "false sudo h"),
            (&user, "<85>sudo: i", "false sudo [uid 5001] i"),
            (&user, "<85>sudo: [uid 0] j", "false sudo [uid 5001] [uid 0] j"),
            (&user, "\u{feff}<85>sudo: k", "false sudo [uid 5001] k"),
            (&user, "<38>1 - - sshd:\tUser - - [a b=\"c\"]", "false sshd:_User [uid 5001] [a b=\"c\"]"),
            (&undumpable, "<85>sudo: l", "false sudo [uid 5001] l"),
        ];
        cases.iter().for_each(|(program, message, _)| program.send(message));
        assert_eq!(daemon.wait_for_lines("out", cases.len()), cases.map(|case| case.2));
        setuid.send_and_exit(&daemon, "<37>su[7]: late");
        assert_eq!(daemon.wait_for_text("out", "late"), "false su [uid 5001] late");
    }
}

#[test]
fn proof_follows_the_inputs_keys_through_reloads() {
    if without_setpriv() {
        return;
    }
    let daemon = Daemon::start(&config("", r#"Unix(path: "$DIR/log.sock")"#));
    let setuid = Program::start(&daemon, "log.sock", USER, 0);
    let steps = [
        ("", "<85>sudo: a", "false sudo a"),
        (r#"prove_auth: (programs: ["own"])"#, "<85>sudo: b", "false sudo [uid 5001] b"),
        (r#"prove_auth: (programs: ["own"])"#, "<85>own: c", "true own c"),
        (r#"prove_auth: (), facility: "auth", filters: [(then: Keep)]"#, "sshd[1]: d", "false sshd [uid 5001] d"),
        (r#"prove_auth: (), facility: "auth""#, "su[1]: e", "true su e"),
    ];
    for (done, (keys, message, line)) in steps.into_iter().enumerate() {
        daemon.set_config(&config("", &format!(r#"Unix(path: "$DIR/log.sock", {keys})"#)));
        daemon.ctl(&["reload"]).success();
        setuid.send(message);
        assert_eq!(daemon.wait_for_lines("out", done + 1)[done], line);
    }
}

#[test]
fn every_format_has_the_mark() {
    if without_setpriv() {
        return;
    }
    let formats = ["Traditional", "Rfc3339", "Rfc3164", "Rfc5424", "Raw", "Json"];
    let outputs =
        formats.map(|name| format!(r#""{name}": (from: ["in"], to: File(path: "$DIR/{name}"), format: {name}),"#));
    let daemon = Daemon::start(&format!(r#"(inputs: {{"in": {PROVING}}}, outputs: {{{}}})"#, outputs.concat()));
    let web = Program::start(&daemon, "log.sock", WEB, WEB);
    let headers = ["<38>Mar  4 09:15:02 sshd[1]: ", "<38>1 - - sshd 1 - [a b=\"c\"] \u{feff}", "<38>"];
    headers.iter().for_each(|header| web.send(format!("{header}Failed password")));
    Program::start(&daemon, "log.sock", 0, 0).send("<38>sshd[1]: real");
    for format in formats {
        let lines = daemon.wait_for_lines(format, 4);
        assert!(lines[..3].iter().all(|line| line.contains("[uid 33] Failed password")), "{lines:#?}");
        assert!(!lines[3].contains("[uid"), "{lines:#?}");
    }
    let proven: Vec<_> = daemon.wait_for_json("Json", 4).iter().map(|line| line["proven"].as_bool()).collect();
    assert_eq!(proven, [None, None, None, Some(true)]);
}

#[test]
fn stream_is_proven_by_the_effective_uid_that_connected() {
    if without_setpriv() || skip::without_program("logger") {
        return;
    }
    let input = r#"UnixStream(path: "$DIR/log.sock", prove_auth: (), rate: (per_second: 1, burst: 1))"#;
    let daemon = Daemon::start(&config("", input));
    let cases = [(USER, "user", "false sudo a"), (USER, "auth", "false sudo [uid 5001] a"), (0, "auth", "true sudo a")];
    for (done, (effective, facility, line)) in cases.into_iter().enumerate() {
        let mut logger = Command::new("setpriv");
        logger.args([&format!("--ruid={USER}"), &format!("--euid={effective}"), "logger", "--tcp", "--tag=sudo"]);
        run(logger.arg(format!("--priority={facility}.info")).arg("--socket").arg(daemon.path("log.sock")).arg("a"))
            .success();
        assert_eq!(daemon.wait_for_lines("out", done + 1)[done], line);
    }
}

#[test]
fn successor_of_a_killed_reader_keeps_its_verdict() {
    if without_setpriv() {
        return;
    }
    let daemon = Daemon::start(&config("model: 1,", PROVING).replace("$DIR/out", "$DIR/{app}"));
    let (mut setuid, reader) = (Program::start(&daemon, "log.sock", USER, 0), daemon.pids("reader")[0]);
    let buffer = daemon.files_in("run").into_iter().find(|file| file.extension().is_some_and(|end| end == "landing"));
    // The reader then waits, in the middle of its batch, for the file to be opened.
    signal(daemon.pid(), Signal::SIGSTOP);
    wait_until("the supervisor to stop", || procfs::is_stopped(daemon.pid()));
    setuid.send("<85>sudo: once");
    wait_until("the verdict in the receive buffer", || fs::read(buffer.as_ref().unwrap()).unwrap()[48..56] != [0; 8]);
    signal(reader, Signal::SIGKILL);
    setuid.process.terminate();
    signal(daemon.pid(), Signal::SIGCONT);
    assert_eq!(daemon.wait_for_lines("sudo", 1), ["true sudo once"]);
}

#[test]
fn hidepid_marks_lines_and_warns_until_the_readers_group_may_look() {
    if without_setpriv() {
        return;
    }
    namespace::private(|| {
        let daemon = Daemon::start(&config("", PROVING));
        let setuid = Program::start(&daemon, "log.sock", USER, 0);
        let gids = procfs::status_field(daemon.pids("reader")[0], "Gid").unwrap();
        let lenient = format!("hidepid=invisible,gid={}", gids.split_whitespace().next().unwrap());
        for (done, (options, line)) in
            [("hidepid=invisible", "false sudo [uid 5001] a"), (&lenient, "true sudo a")].into_iter().enumerate()
        {
            // A kernel that knows this spelling gives each mount options of its own.
            let mounted = run(Command::new("mount").args(["-t", "proc", "-o", options, "proc", "/proc"]));
            if skip::unless(mounted.code == 0, "Linux 5.8") {
                return;
            }
            setuid.send("<85>sudo: a");
            assert_eq!(daemon.wait_for_lines("out", done + 1)[done], line);
        }
        daemon.wait_for_stderr("cannot see senders in /proc");
    });
}

#[test]
fn sender_outside_the_daemons_pid_namespace_is_marked() {
    if without_setpriv() {
        return;
    }
    namespace::private(|| {
        let mut daemon = Daemon::prepare(&config("", PROVING));
        daemon.wrapper = ["unshare", "--pid", "--kill-child", "--mount-proc"].map(String::from).into();
        daemon.launch();
        let setuid = Program::start(&daemon, "log.sock", USER, 0);
        setuid.send("<85>sudo: a");
        assert_eq!(daemon.wait_for_lines("out", 1), ["false sudo [uid 5001] a"]);
        signal(procfs::children(daemon.pid())[0], Signal::SIGTERM);
        daemon.wait_for_exit();
    });
}

#[test]
fn route_shows_the_proof_and_the_mark() {
    let daemon = Daemon::prepare(&config("", PROVING));
    for (flags, message, line) in [
        (&["--uid=33"][..], "<85>sudo: a", "false sudo [uid 33] a"),
        (&["--uid=33", "--setuid"], "<85>sudo: a", "true sudo a"),
        (&["--uid=33", "--setuid"], "<38>sshd[1]: a", "false sshd [uid 33] a"),
        (&["--uid=0"], "<38>sshd[1]: a", "true sshd a"),
    ] {
        let route = ["route", "--config", daemon.config_path.to_str().unwrap(), message];
        let said = daemon.ctl(&[&route, flags].concat()).success();
        assert!(said.contains(line) && !said.contains("Input filters"), "{said}");
    }
}
