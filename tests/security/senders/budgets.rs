//! No flood by a user costs the lines that `su` and `sudo` log about that user.

use super::{Program, USER, config, without_setpriv};
use crate::harness::{Daemon, Signal, wait_until};

/// A tenant of shared-host.ron.
const SHOP: u32 = 2001;

/// A shipped config in the test's directory, without the machine's kernel log and terminals.
fn shipped(text: &str) -> Daemon {
    let keeps = |line: &&str| !line.contains("Kernel()") && !line.contains("Notify(");
    let text = text.lines().filter(keeps).collect::<Vec<_>>().join("\n").replace(r#" "kernel","#, "");
    let text = text.replace("/var/log", "$DIR").replace(r#""/dev/log""#, r#""$DIR/log.sock""#);
    Daemon::start(&text.replace("/srv/jails", "$DIR").replace("sandbox: Required", r#"watchdog: "1h""#))
}

fn shared_host() -> Daemon {
    shipped(include_str!("../../../config/examples/shared-host.ron"))
}

fn lost_by_notices(log: &str, ending: &str) -> usize {
    let count = |line: &str| {
        line.replace("message of", "messages of").strip_suffix(ending)?.rsplit_once(" lost ")?.1.parse::<usize>().ok()
    };
    log.lines().filter_map(count).sum()
}

#[test]
fn no_flood_keeps_a_users_sudo_lines_out_of_the_auth_log() {
    if without_setpriv() {
        return;
    }
    for (socket, uid) in [("log.sock", USER), ("shop/dev/log", SHOP)] {
        let mut daemon = shared_host();
        let start = |real, effective| Program::start(&daemon, socket, real, effective);
        let (user, sudo, root) = (start(uid, uid), start(uid, 0), start(0, 0));
        for (header, count, bytes) in [("<13>a: ", 25_000, 1), ("<13>a: ", 400, 30_000), ("<85>sudo: ", 3000, 500)] {
            user.flood(header, count, bytes);
            // These are longer than the flood's, and too many to slip in as its rate comes back.
            sudo.flood("<85>sudo: proven ", 20, 900);
            sudo.flood("<85>renamed: proven ", 20, 900);
            root.flood("<86>sudo: proven ", 20, 900);
        }
        sudo.send_and_exit(&daemon, &format!("<86>su[7]: session closed {}", "x".repeat(900)));
        daemon.wait_for_text("auth.log", &format!("[uid {uid}] session closed"));
        daemon.stop();
        let auth = daemon.read("auth.log");
        assert_eq!((auth.matches(": proven x").count(), auth.matches("] proven x").count()), (120, 60), "{socket}");
        let kept = auth.matches(&format!("[uid {uid}] x")).count();
        assert!((1..1000).contains(&kept), "{kept} forged lines were kept");
        assert_eq!(kept + lost_by_notices(&auth, &format!(" auth messages of uid {uid}")), 3000);
    }
}

#[test]
fn sudo_lines_pass_a_spent_queue_budget_and_a_reserve_that_many_uids_fill() {
    if without_setpriv() {
        return;
    }
    let daemon = shared_host();
    daemon.signal("worker", Signal::SIGSTOP);
    Program::start(&daemon, "shop/dev/log", SHOP, SHOP).flood("<13>a: ", 100, 30_000);
    let users: Vec<_> = (USER..USER + 12).map(|uid| Program::start(&daemon, "log.sock", uid, uid)).collect();
    users.iter().for_each(|user| user.flood("<13>a: ", 30, 60_000));
    let sudos = [("log.sock", USER + 11), ("shop/dev/log", SHOP)].map(|(at, uid)| Program::start(&daemon, at, uid, 0));
    sudos.iter().for_each(|sudo| sudo.flood("<85>sudo: proven ", 50, 900));
    daemon.wait_for_status("all to be read", |status| {
        (status.input("local", "received"), status.input("tenant-shop", "received")) == (410, 150)
    });
    daemon.signal("worker", Signal::SIGCONT);
    wait_until("every sudo line", || daemon.read("auth.log").matches(": proven x").count() == 100);
    daemon.wait_for_text("tenants/shop.log", "queue budget: lost ");
    daemon.wait_for_text(&format!("users/{}.log", USER + 11), "full queue: lost 30 messages of uid 5012");
}

#[test]
fn proven_lines_have_a_limit_for_each_uid_and_the_log_shows_the_gap() {
    if without_setpriv() {
        return;
    }
    let input = r#"Unix(path: "$DIR/log.sock", prove_auth: (proven_byte_rate: (per_second: "1KiB", burst: "8KiB")))"#;
    let mut daemon = Daemon::start(&config(r#"tenants: {"both": (uids: [5001, 5002])},"#, input));
    let [noisy, quiet] = [USER, USER + 1].map(|uid| Program::start(&daemon, "log.sock", uid, 0));
    noisy.flood("<85>sudo: noisy ", 100, 900);
    quiet.flood("<85>sudo: quiet ", 5, 900);
    daemon.stop();
    let out = daemon.read("out");
    let lost = lost_by_notices(&out, " auth messages of uid 5001");
    assert!(lost > 0 && lost + out.matches("noisy").count() == 100 && out.matches("quiet").count() == 5, "{out}");
}

#[test]
fn built_in_config_bounds_the_bytes_that_a_user_puts_into_syslog() {
    if without_setpriv() {
        return;
    }
    let mut daemon = shipped(include_str!("../../../config/system.ron"));
    let began = std::time::Instant::now();
    Program::start(&daemon, "log.sock", USER, USER).flood("<30>a: ", 2000, 50_000);
    daemon.stop();
    let (size, most) = (daemon.read("syslog").len() as u64, (8 << 20) + (began.elapsed().as_secs() + 1) * (256 << 10));
    assert!((7 << 20..most).contains(&size), "{size} bytes");
    assert!(daemon.read("syslog").contains("rate limit: dropped "));
}
