"""A boot, and what an administrator does in an ordinary week."""

import re
from collections import Counter

from daemon import expect_line, numbers, pids, start_sender, status, stop_sender, verify
from guests import SOURCE, Guest
from machine import Machine, expect

# With the shipped config, this gives work to every role and to every list of system calls but Kafka's.
DROP_IN = """(
    inputs: {"tail": Tail(path: "/srv/app.log"), "relayed": Relp(listen: "127.0.0.1:2514")},
    outputs: {
        "relay": (from: ["tail"], to: Relp(address: "localhost:2514")),
        "datagrams": (from: ["tail"], to: Udp(address: "127.0.0.1:2514")),
        "relayed": (from: ["relayed"], to: File(path: "/var/log/relayed", rotate: (size: "1MiB", compress: true))),
        "program": (from: ["relayed"], to: Program(shell: "cat >>/tmp/handled", protocol: NoAck)),
    },
)"""


def check_boot(machine: Machine, guest: Guest, boots: int) -> None:
    """`boots` counts this one. The daemon was installed during the first."""
    machine.wait_until("ringlogctl status")
    # The kernel's own records, without their continuation lines.
    records = re.findall(r"^<[0-7]>\[ *[0-9.]+\] (.*\S)", machine.run("dmesg --raw"), re.MULTILINE)
    machine.run(f"echo 'probe: boot {boots}' >/dev/kmsg")
    expect_line(machine, "user.log", f"probe: boot {boots}", "a program's line in /dev/kmsg keeps its tag")
    text = machine.run("cat /var/log/kern.log.1 2>/dev/null || true; cat /var/log/kern.log")
    logged = re.findall(r"^\S+ guest kernel: (.*\S)", text, re.MULTILINE)
    starts = [index for index, line in enumerate(logged) if line == records[0]]
    expect(len(starts) == boots, "kern.log has the first record of each boot, once", starts)
    missing = Counter(records) - Counter(logged[starts[-1] :])
    expect(not missing, f"kern.log has all {len(records)} records of this boot", missing)
    if boots > 1 and guest.witnesses:
        for name in guest.witnesses:
            expect_line(machine, "user.log", f"{name}: start", f"the service {name} found the log at boot")
        expect_line(machine, "cron.log", r".*cron\[[0-9]+\]: \(CRON\) INFO \(Running @reboot jobs\)", "so did cron")


def check_senders(machine: Machine) -> None:
    machine.run("logger -p mail.err -t probe 'from logger'; su nobody -s /bin/true")
    expect_line(machine, "mail.log", "probe: from logger", "logger's line is in the file of its facility")
    expect_line(machine, "auth.log", r"su\[[0-9]+\]: \(to nobody\) root on .*", "su is in auth.log")
    machine.run("setpriv --reuid 65534 --regid 65534 --clear-groups logger -p auth.info -t su 'from a user'")
    expect_line(machine, "auth.log", r"su: \[uid 65534\] from a user", "a user's auth line is marked")


def reload(machine: Machine, guest: Guest) -> None:
    if guest.service is not None:
        config = (SOURCE / "config/system.ron").read_text().replace("\n(\n", '\n(include: ["conf.d"],\n')
        machine.write("/etc/ringlogd/ringlogd.ron", config)
    machine.write("/etc/ringlogd/conf.d/roles.ron", DROP_IN)
    machine.run(f"ringlogd --check; {guest.reload}; echo 'from a file' >/srv/app.log")
    expect_line(machine, "syslog", r"ringlogd\[[0-9]+\]: reloaded the config", "the reload is logged")
    expect_line(machine, "relayed", ".*from a file", "the new config relays a tailed line to a name")
    machine.wait_until("grep 'from a file' /tmp/handled")


def upgrade(machine: Machine, guest: Guest) -> None:
    [pid] = pids(machine, "supervisor")
    running = f"stat -L -c %i /proc/{pid}/exe"
    before = machine.run(running)
    output = machine.run(guest.upgrade)
    is_in_place = pids(machine, "supervisor") == [pid] and machine.run(running) != before
    expect(is_in_place, "the upgrade runs the new file in the same process", output)
    expect_line(machine, "syslog", r"ringlogd\[[0-9]+\]: upgraded in place .*", "the upgrade is logged")


def rotate(machine: Machine) -> None:
    machine.run("logrotate --force /etc/logrotate.d/ringlogd; logger -p mail.err -t probe 'after logrotate'")
    expect_line(machine, "mail.log", "probe: after logrotate", "after logrotate, lines go to a new file")
    expect_line(machine, "mail.log.1", "probe: from logger", "the earlier lines are in the rotated file")
    machine.run("ringlogctl rotate")
    machine.wait_until("zgrep 'from a file' /var/log/relayed.*.gz")


def check_sandbox(machine: Machine) -> None:
    def filters(pid: int) -> int:
        return int(machine.run(f"grep Seccomp_filters /proc/{pid}/status").split()[1])

    machine.run("logger -p user.emerg -t probe 'for the terminals'")
    machine.wait_until("ringlogctl metrics | grep 'output_written.*emergencies.* [1-9]'")
    [supervisor, *children] = sorted(status(machine)["processes"], key=lambda process: process["role"] != "supervisor")
    inherited = filters(supervisor["pid"])
    unconfined = [child for child in children if filters(child["pid"]) <= inherited]
    claim = f"the supervisor has a seccomp filter, and each of {len(children)} children has its own besides"
    expect(inherited > 0 and not unconfined, claim, unconfined)
    expect(all("landlock-paths" in child["sandbox"] for child in children), "each child has Landlock", children)
    expect(not any(child["restarts"] for child in children), "no child has died", children)
    # The worker's next sleep becomes a harmless call that is on no list.
    inject = f"-p {pids(machine, 'worker')[0]} -e inject=ppoll:error=EINTR:syscall=getppid"
    machine.run(f"timeout 120 strace -o /dev/null {inject}")
    expect_line(machine, "syslog", ".*the system call getppid is not allowed.*", "a call that is on no list is fatal")


def check_routine(machine: Machine, guest: Guest, key: str) -> None:
    check_senders(machine)
    start_sender(machine, "-p local0.info -t steady", "in a row", 20)
    reload(machine, guest)
    upgrade(machine, guest)
    rotate(machine)
    sent = stop_sender(machine)
    machine.wait_until(f"grep -q 'steady: {sent} ' /var/log/syslog")
    arrived = numbers(machine, "-h /var/log/syslog.1 /var/log/syslog", "steady")
    expect(arrived == list(range(1, sent + 1)), f"all {sent} lines sent meanwhile are there once, in order", arrived)
    check_sandbox(machine)
    if guest.respawns:
        [pid] = pids(machine, "supervisor")
        machine.run(f"kill -KILL {pid}")
        machine.wait_until(f"[ $(cat /run/ringlogd/ringlogd.pid) != {pid} ] && ringlogctl reopen")
        machine.run("logger -t probe 'after a kill'")
        expect_line(machine, "user.log", "probe: after a kill", "init restarts a killed supervisor")
    for way, jump in [("ahead", "400 days"), ("back", "400 days ago")]:
        machine.run(f"date -s '{jump}'; logger -t probe 'clock set {way}'")
        expect_line(machine, "user.log", f"probe: clock set {way}", f"it logs after the clock has jumped {way}")
    code, proven, report = verify(machine, key)
    expect(code == 0 and proven > sent, "verify finds the logs intact", report)


def check_shutdown(machine: Machine, guest: Guest, key: str) -> None:
    """At the boot after it."""
    ending = machine.run("sed -n '/ last: 1000 /,/ kernel: Linux version /p' /var/log/syslog")
    for line in [*(f" {name}: stop" for name in guest.witnesses), "]: stopping"]:
        expect(f"{line}\n" in ending, f"the shutdown has logged '{line}'", ending)
    expect(numbers(machine, "/var/log/syslog", "last") == list(range(1, 1001)), "the lines just before it are all there")
    code, _, report = verify(machine, key)
    expect(code == 0, "verify finds the logs intact after the reboot", report)
