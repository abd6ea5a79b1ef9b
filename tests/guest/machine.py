"""One boot of a guest under qemu, with software emulation and no network, and a shell in it."""

import socket
import subprocess
import time
from pathlib import Path
from typing import Self

from images import boot_files

# For any one command, boot or wait. Emulation on a busy machine is slow.
TIMEOUT = 1200
END = "end of command, status "
# All but the first only save time. With random addresses, qemu would translate each program anew at every start.
KERNEL_OPTIONS = "panic=-1 quiet no_timer_check mitigations=off cryptomgr.notests init_on_alloc=0 norandmaps"
QEMU = {
    "amd64": ("qemu-system-x86_64 -machine q35 -cpu qemu64", "ttyS0"),
    "arm64": ("qemu-system-aarch64 -machine virt -cpu cortex-a72", "ttyAMA0"),
}


class Failure(Exception):
    pass


def expect(holds: object, claim: str, evidence: object = "") -> None:
    if not holds:
        raise Failure(f"not true: {claim}\n{str(evidence)[-4000:]}")
    print(f"  ok: {claim}", flush=True)


class Machine:
    def __init__(self, architecture: str, init: str, disk: Path, console: Path) -> None:
        (qemu, terminal), boot = QEMU[architecture], boot_files(architecture)
        self.port, theirs = socket.socketpair()
        self.port.settimeout(TIMEOUT)
        self.replies = self.port.makefile(errors="replace", newline="\n")
        options = {
            "-accel": "tcg",
            # The guest's clock counts its instructions, so that a busy machine does not look like a hang to the watchdog.
            "-icount": "shift=0",
            "-m": "512",
            "-display": "none",
            "-nic": "none",
            "-kernel": f"{boot}/kernel",
            "-initrd": f"{boot}/initramfs",
            "-append": f"console={terminal} {KERNEL_OPTIONS} real_init={init}",
            "-serial": f"file:{console}",
            # The disk has no cache of its own, so a kill loses what a power cut would: all that it had not yet written.
            "-drive": f"file={disk},format=raw,if=virtio,cache=writethrough",
            "-chardev": f"socket,id=shell,fd={theirs.fileno()}",
        }
        command = [*qemu.split(), "-nodefaults", "-no-reboot", *(word for pair in options.items() for word in pair)]
        for device in ["virtio-serial-pci", "virtserialport,chardev=shell"]:
            command += ["-device", device]
        with theirs:
            self.qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])

    def __enter__(self) -> Self:
        try:
            self.read_until("ready")
            self.port.sendall(b"export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin HOME=/root\n")
        except BaseException:
            self.cut_power()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.cut_power()

    def read_until(self, start: str) -> list[str]:
        lines = []
        for line in self.replies:
            lines.append(line)
            if line.startswith(start):
                return lines
        raise Failure("the guest has ended")

    def attempt(self, script: str) -> tuple[int, str]:
        """The output goes through a file, so that what the script leaves running cannot write to the port."""
        line = f"(\nset -e\n{script}\n) </dev/null >/run/reply 2>&1; code=$?; cat /run/reply; rm /run/reply"
        self.port.sendall(f"{line}; echo; echo {END}$code\n".encode())
        *output, end = self.read_until(END)
        return int(end.removeprefix(END)), "".join(output).strip()

    def run(self, script: str) -> str:
        code, output = self.attempt(script)
        if code != 0:
            raise Failure(f"status {code} from: {script}\n{output}")
        return output

    def write(self, path: str, text: str) -> None:
        self.run(f"cat >{path} <<'END'\n{text}\nEND")

    def wait_until(self, script: str) -> str:
        deadline = time.monotonic() + TIMEOUT
        while (result := self.attempt(script))[0] != 0:
            if time.monotonic() > deadline:
                raise Failure(f"never true: {script}\n{result[1]}")
            time.sleep(1)
        return result[1]

    def shut_down(self, command: str) -> None:
        self.port.sendall(f"{command}\n".encode())
        self.qemu.wait(TIMEOUT)

    def cut_power(self) -> None:
        self.qemu.kill()
        self.qemu.wait()
