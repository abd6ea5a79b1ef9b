"""What the scenarios ask of the daemon in a guest."""

import json
import re
from typing import Any

from machine import Machine, expect


def status(machine: Machine) -> Any:
    return json.loads(machine.wait_until("ringlogctl status --json"))


def pids(machine: Machine, role: str) -> list[int]:
    return [process["pid"] for process in status(machine)["processes"] if process["role"] == role]


def expect_line(machine: Machine, file: str, pattern: str, claim: str) -> None:
    """`pattern` is all that follows the time and the host."""
    machine.wait_until(f"grep -E '^[-0-9]+T[0-9:.]+\\+00:00 guest {pattern}$' /var/log/{file} || ! tail /var/log/{file}")
    expect(True, claim)


def start_sender(machine: Machine, options: str, text: str, per_second: int) -> None:
    """Has `logger` send numbered lines. A shell's loop would start a process for each, which is slow to emulate."""
    line = f'print ++$n, " {text}\\n"; select undef, undef, undef, 1 / {per_second}'
    script = f'$| = 1; until ($n == 1e6 or -e "/run/enough") {{ {line} }} print STDERR $n'
    machine.run(f"(perl -e '{script}' 2>/run/sent | logger {options}; touch /run/ended) &")


def stop_sender(machine: Machine) -> int:
    """Returns how many lines it has sent."""
    return int(machine.wait_until("touch /run/enough; cat /run/ended /run/sent"))


def numbers(machine: Machine, file: str, tag: str) -> list[int]:
    """Of the lines that have this tag and then a number."""
    return [int(number) for number in machine.run(f"grep -aoP ' {tag}: \\K[0-9]+(?= )' {file} || true").split()]


def verify(machine: Machine, key: str, options: str = "") -> tuple[int, int, str]:
    """The exit status, the number of proven lines, and the report."""
    code, report = machine.attempt(f"ringlogctl verify --key {key} {options}")
    proven = re.search(r"(\d+) lines? in \d+ files? proven", report)
    return code, int(proven[1]) if proven else 0, report
