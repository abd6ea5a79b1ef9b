"""A power cut in the middle of traffic, and what docs/guarantees.md and docs/seals.md promise of the next boot."""

import re
from dataclasses import dataclass

from daemon import expect_line, numbers, start_sender, status, verify
from machine import Machine, expect

# The smallest that there is.
RING_BYTES = 288 << 10
PADDING = "x" * 800
SYNC_SECONDS = 2
TO_TRAFFIC = "--tcp --rfc3164 -n 127.0.0.1 -P 3514 -p local1.info"
DROP_IN = f"""(
    inputs: {{"traffic": Tcp(listen: "127.0.0.1:3514")}},
    outputs: {{
        "synced": (from: ["traffic"], to: File(path: "/var/log/synced", sync: true), pool: "synced"),
        "sealed": (from: ["traffic"], to: File(path: "/var/log/sealed", seal: true)),
        "spooled": (
            from: ["traffic"],
            to: Relp(address: "127.0.0.1:3515"),
            ring_size: {RING_BYTES},
            spool: (sync_interval: "{SYNC_SECONDS}s"),
        ),
    }},
)"""
COLLECTOR = """(
    inputs: {"collector": Relp(listen: "127.0.0.1:3515")},
    outputs: {"collected": (from: ["collector"], to: File(path: "/var/log/collected"))},
)"""


@dataclass
class Promised:
    """The numbers of the last lines that must survive."""

    synced: int
    spooled: int
    sealed: int


def cut_power(machine: Machine, key: str) -> Promised:
    machine.write("/etc/ringlogd/conf.d/traffic.ron", DROP_IN)
    machine.write("/root/collector.ron", COLLECTOR)
    machine.run("sync; ringlogctl reload")
    start_sender(machine, f"{TO_TRAFFIC} -t traffic", PADDING, 100)
    machine.wait_until(f"[ $(wc -c </var/log/synced) -gt {2 * RING_BYTES} ]")
    spooled = status(machine)["outputs"]["spooled"]["routed"]
    code, sealed, report = verify(machine, key, "--output sealed")
    expect(code == 0 and sealed > 0, "verify finds the logs intact under traffic", report)
    # The promise is itself a time. The rest is for the disk.
    machine.run(f"sleep {2 * SYNC_SECONDS}")
    synced = status(machine)["outputs"]["synced"]["written"]
    machine.run("echo 'only in memory' >/root/unsynced")
    machine.cut_power()
    expect(synced > spooled, "the power was cut while lines were arriving")
    return Promised(synced, spooled, sealed)


def check_recovery(machine: Machine, key: str, promised: Promised) -> None:
    expect(machine.attempt("grep memory /root/unsynced")[0] != 0, "the cut lost a write that was not synced")
    for name, count in [("synced", promised.synced), ("sealed", promised.sealed)]:
        lines = numbers(machine, f"/var/log/{name}", "traffic")
        is_whole = len(lines) >= count and lines == list(range(1, len(lines) + 1))
        expect(is_whole, f"the {count} lines that were {name} are there, among {len(lines)} in a row", lines)
    machine.wait_until("ringlogctl reopen")
    check_verify(machine, key, promised.sealed)
    machine.run(f"logger {TO_TRAFFIC} -t probe 'after the cut'")
    expect_line(machine, "sealed", "probe: after the cut", "the next line is not joined to a torn one")

    machine.run("cp /root/collector.ron /etc/ringlogd/conf.d; ringlogctl reload; ringlogctl flush")
    machine.wait_until(f"grep -q 'traffic: {promised.spooled} ' /var/log/collected")
    lines = numbers(machine, "/var/log/collected", "traffic")
    is_whole = lines[0] <= RING_BYTES // len(PADDING) and lines == list(range(lines[0], lines[-1] + 1))
    expect(is_whole, f"the spool delivers lines {lines[0]} to {promised.spooled} and on; the ring had the first", lines)


def check_verify(machine: Machine, key: str, sealed: int) -> None:
    code, _, report = verify(machine, key)
    findings = [line for line in report.splitlines() if line.startswith(("changed:", "cannot tell:"))]
    only_tails = all(re.match("cannot tell: .*(unsealed tail|is incomplete, as .* a power cut)", it) for it in findings)
    expect(only_tails and code == (2 if findings else 0), "verify doubts nothing but unsealed and torn tails", report)
    _, proven, report = verify(machine, key, "--output sealed")
    present = int(machine.run("wc -l </var/log/sealed"))
    expect(sealed <= proven <= present, f"verify proves {proven} of {present} lines, and all that it did before", report)
    machine.run("printf y | dd of=/var/log/sealed bs=1 seek=100 conv=notrunc")
    code, _, report = verify(machine, key)
    expect(code == 1 and "changed: /var/log/sealed: line 1 " in report, "verify finds an edit of a sealed line", report)
