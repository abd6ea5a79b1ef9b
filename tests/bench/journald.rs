//! A real systemd-journald, in mount and network namespaces where it can reach nothing of the host's logging.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::contender::Running;
use crate::harness::{Process, Scratch, run, wait_until};

pub const SOCKET: &str = "run/systemd/journal/dev-log";

/// An empty `Audit` leaves the kernel's auditing alone, where `no` would turn it off for the whole host.
const CONFIG: &str = "[Journal]
Storage=persistent
SplitMode=none
SystemMaxUse=4G
RateLimitIntervalSec=0
RateLimitBurst=0
ReadKMsg=no
Audit=
ForwardToSyslog=no
ForwardToKMsg=no
ForwardToConsole=no
ForwardToWall=no
";

/// Its arguments are the program and the host's limit on a socket's queue, which a new network namespace forgets.
const START: &str = r#"
    mkdir dev logs logs/journal
    for device in null urandom; do touch dev/$device; mount --no-mtab --bind /dev/$device dev/$device; done
    mount --no-mtab --bind run /run
    mount --no-mtab --bind logs /var/log
    mount --no-mtab --bind etc/systemd /etc/systemd
    mount --no-mtab --bind etc/machine-id /etc/machine-id
    mount --no-mtab --rbind dev /dev
    limit=/proc/sys/net/unix/max_dgram_qlen
    [ "$(cat $limit)" = "$2" ] || echo "$2" > $limit
    exec setpriv --bounding-set -audit_control,-audit_read,-audit_write,-syslog "$1"
"#;

pub fn program() -> Option<PathBuf> {
    ["/usr/lib", "/lib"].map(|dir| Path::new(dir).join("systemd/systemd-journald")).into_iter().find(|it| it.exists())
}

/// Its files are under `logs`.
pub fn start() -> Running {
    let scratch = Scratch::new();
    scratch.write("etc/systemd/journald.conf.d/zz-bench.conf", CONFIG);
    scratch.write("etc/machine-id", "0123456789abcdef0123456789abcdef\n");
    // Until this exists, it keeps its files in /run.
    scratch.write("run/systemd/journal/flushed", "");
    let queue_limit = std::fs::read_to_string("/proc/sys/net/unix/max_dgram_qlen").unwrap();
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "--propagation", "private", "sh", "-ec", START, "sh"]);
    command.arg(program().unwrap()).arg(queue_limit.trim()).current_dir(scratch.dir()).stdin(Stdio::null());
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("SYSTEMD_LOG_TARGET", "console");
    let process = Process::spawn(&mut command, &scratch.path("journald.stderr"));
    let running = Running::Peer { process, scratch };
    wait_until("journald to start", || run(&mut journalctl(&running)).stdout.contains("Journal started"));
    running
}

/// Reads the files of that journald, and no others.
pub fn journalctl(running: &Running) -> Command {
    let mut command = Command::new("journalctl");
    command.args(["--quiet", "--no-pager", "--directory"]).arg(running.path("logs/journal"));
    command
}
