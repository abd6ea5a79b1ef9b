//! Writing to logged-in users. Every test has a `/dev/pts` of its own, so none can reach a real terminal.

use std::fs::File;
use std::io::Read;
use std::mem::offset_of;
use std::os::fd::AsFd;
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc::{DEAD_PROCESS, USER_PROCESS, utmpx};
use nix::mount::{MsFlags, mount};
use nix::unistd::{User, ttyname};

use crate::harness::{Daemon, Sender, namespace, wait_until};

fn with_own_ptys(body: impl FnOnce()) {
    namespace::private(|| {
        namespace::private_dev();
        std::fs::create_dir_all("/dev/pts").unwrap();
        let options = Some("newinstance,ptmxmode=0666,mode=0620");
        mount(Some("devpts"), "/dev/pts", Some("devpts"), MsFlags::empty(), options).unwrap();
        std::os::unix::fs::symlink("pts/ptmx", "/dev/ptmx").unwrap();
        body();
    });
}

struct Terminal {
    master: File,
    path: PathBuf,
    screen: Vec<u8>,
    _session: File,
}

impl Terminal {
    fn of(user: &str) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let path = ttyname(pty.slave.as_fd()).unwrap();
        nix::unistd::chown(&path, Some(User::from_name(user).unwrap().unwrap().uid), None).unwrap();
        fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        Terminal { master: pty.master.into(), path, screen: Vec::new(), _session: pty.slave.into() }
    }

    fn line(&self) -> &str {
        self.path.strip_prefix("/dev").unwrap().to_str().unwrap()
    }

    fn screen(&mut self) -> String {
        self.master.read_to_end(&mut self.screen).ok();
        String::from_utf8_lossy(&self.screen).into_owned()
    }

    #[track_caller]
    fn wait_for(&mut self, text: &str) {
        wait_until(text, || self.screen().contains(text));
    }
}

fn record(kind: i16, user: &str, line: &str) -> Vec<u8> {
    let mut record = vec![0; size_of::<utmpx>()];
    let texts = [(offset_of!(utmpx, ut_user), user.as_bytes()), (offset_of!(utmpx, ut_line), line.as_bytes())];
    for (offset, bytes) in texts.into_iter().chain([(offset_of!(utmpx, ut_type), &kind.to_ne_bytes()[..])]) {
        record[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    record
}

/// With no records, there is no utmp file.
fn start(keys: &str, records: &[Vec<u8>]) -> (Daemon, Sender) {
    let mut daemon = Daemon::prepare(&format!(
        r#"(utmp: "$DIR/utmp",
            inputs: {{"in": Tcp(listen: "127.0.0.1:$PORT_in")}},
            outputs: {{
                "users": (from: ["in"], to: Notify({keys})),
                "file": (from: ["in"], to: File(path: "$DIR/out")),
            }},
        )"#
    ));
    if !records.is_empty() {
        std::fs::write(daemon.path("utmp"), records.concat()).unwrap();
    }
    daemon.launch();
    let sender = Sender::tcp(daemon.port("in"));
    (daemon, sender)
}

/// Sends one message, and says which of the terminals show it.
fn reached<const N: usize>((daemon, mut sender): (Daemon, Sender), terminals: &mut [Terminal; N]) -> [bool; N] {
    sender.send_raw("<8>disk on fire\n");
    daemon.wait_for_status("the line to be written", |status| status.output("users", "written") == 1);
    terminals.each_mut().map(|terminal| terminal.screen().contains("disk on fire"))
}

#[test]
fn listed_users_are_told_only_where_they_are_logged_in() {
    with_own_ptys(|| {
        let mut terminals = ["root", "root", "daemon", "root", "nobody", "root"].map(Terminal::of);
        let logins = [(USER_PROCESS, "root"), (USER_PROCESS, "root"), (USER_PROCESS, "daemon"), (DEAD_PROCESS, "root")];
        // The fifth is a stale entry for a pty that is now somebody else's, and the sixth has none.
        let logins = logins.into_iter().chain([(USER_PROCESS, "root")]).zip(&terminals);
        let records = Vec::from_iter(logins.map(|((kind, user), terminal)| record(kind, user, terminal.line())));
        let told = reached(start(r#"users: ["root", "bin"]"#, &records), &mut terminals);
        assert_eq!(told, [true, true, false, false, false, false]);
    });
}

#[test]
fn everyone_is_told_once_and_only_terminals_are_opened() {
    with_own_ptys(|| {
        let mut terminals = ["root", "daemon", "root"].map(Terminal::of);
        std::fs::write("/dev/tty9", "").unwrap();
        std::os::unix::fs::symlink(&terminals[2].path, "/dev/tty8").unwrap();
        let detour = format!("../dev/{}", terminals[2].line());
        let lines = [terminals[0].line(), terminals[0].line(), "tty9", "tty8", "null", ":0", "", &detour];
        let mut records = Vec::from_iter(lines.map(|line| record(USER_PROCESS, "root", line)));
        records.extend([record(USER_PROCESS, "daemon", terminals[1].line()), b"torn".to_vec()]);
        assert_eq!(reached(start("", &records), &mut terminals), [true, true, false]);
        assert_eq!(terminals[0].screen().matches("disk on fire").count(), 1);
        assert_eq!(std::fs::read("/dev/tty9").unwrap(), b"");
    });
}

#[test]
fn utmp_of_either_c_library_is_read() {
    with_own_ptys(|| {
        for size in [384, 400] {
            let mut terminals = ["root", "root", "root"].map(Terminal::of);
            let mut records = [0, 2].map(|index| record(USER_PROCESS, "root", terminals[index].line()));
            records.iter_mut().for_each(|record| record.resize(size, 0));
            assert_eq!(reached(start("", &records), &mut terminals), [true, false, true], "{size}");
        }
    });
}

#[test]
fn without_utmp_the_owners_of_ptys_are_told() {
    with_own_ptys(|| {
        for (keys, expected) in [(r#"users: ["daemon"]"#, [false, true]), ("", [true, true])] {
            let mut terminals = ["root", "daemon"].map(Terminal::of);
            assert_eq!(reached(start(keys, &[]), &mut terminals), expected);
        }
    });
}

#[test]
fn escape_sequences_are_shown_and_not_obeyed() {
    with_own_ptys(|| {
        let mut terminal = Terminal::of("root");
        let (_daemon, mut sender) = start("", &[record(USER_PROCESS, "root", terminal.line())]);
        sender.send_raw(b"<8>app: \x1b]0;title\x07 \xc2\x9b2J \x9b2J \r\x08\x7f caf\xc3\xa9 end\n");
        terminal.wait_for("café end");
        let screen = terminal.screen();
        assert!(!screen.trim().contains(|each: char| each.is_control() || each == '\u{fffd}'), "{screen:?}");
    });
}

#[test]
fn a_stuck_terminal_holds_up_nothing_and_a_later_login_is_noticed() {
    with_own_ptys(|| {
        let (stuck, mut later) = (Terminal::of("root"), Terminal::of("daemon"));
        let mut records = vec![record(USER_PROCESS, "root", stuck.line())];
        let (daemon, mut sender) = start("", &records);
        daemon.expect_exactly("out", &[sender.send(3000)]);
        let status = daemon.wait_for_status("every line to be settled", |status| {
            status.output("users", "written") + status.output("users", "dropped") == 3000
        });
        assert!(status.output("users", "dropped") > 0 && status.restarts("notify") == 0);

        records.push(record(USER_PROCESS, "daemon", later.line()));
        std::fs::write(daemon.path("utmp"), records.concat()).unwrap();
        wait_until("the new login to be told", || {
            sender.send_raw("<8>welcome\n");
            later.screen().contains("welcome")
        });
    });
}

#[test]
fn terminal_that_misses_every_line_shows_as_failing_until_it_takes_one() {
    with_own_ptys(|| {
        let mut terminal = Terminal::of("root");
        let (daemon, mut sender) = start("", &[record(USER_PROCESS, "root", terminal.line())]);
        let mut reaches = |state: &str| {
            sender.send(100);
            daemon.status().json["outputs"]["users"]["state"] == state
        };
        wait_until("the state to be failing", || reaches("failing"));
        wait_until("the state to be ok", || !terminal.screen().is_empty() && reaches("ok"));
    });
}
