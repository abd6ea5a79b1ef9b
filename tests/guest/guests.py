"""The guests: their processor and init system, and how their administrator would install and run the daemon."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from images import HERE, call, write

SOURCE = HERE.parents[1]
# A service that logs as it starts and stops, which works only if the daemon starts before it and stops after it.
WITNESS = """#!/bin/sh
### BEGIN INIT INFO
# Provides: witness
# Required-Start: $syslog
# Required-Stop: $syslog
# Default-Start: 2 3 4 5
# Default-Stop: 0 1 6
### END INIT INFO
[ "$1" = status ] || logger -t witness "$1"
"""
OPENRC_WITNESS = """#!/sbin/openrc-run
depend() { use logger; }
start() { logger -t native start; }
stop() { logger -t native stop; }
"""
# Alpine and Gentoo end their shutdown so. It fails while a file is open for writing.
OPENRC_MOUNT_RO = """#!/sbin/openrc-run
start() { mount -o remount,ro /; }
"""
ADD_ACCOUNT = "useradd --system --user-group --no-create-home --shell /bin/false ringlogd"
REPLACE_BINARY = "cd /usr/local/sbin; cp ringlogd new; mv new ringlogd; cd /"
# As docs/installing.md has it.
RESPAWN = "rl:2345:respawn:/usr/sbin/ringlogd --foreground --run-dir /run/ringlogd"


@dataclass(frozen=True)
class Guest:
    # The option that gives its binaries.
    build: str
    architecture: str
    packages: str
    init: str
    # The service that `init/install` adds, or None for the Debian package.
    service: str | None
    install: str
    reload: str
    upgrade: str
    power_off: str = "poweroff"
    # The services that it must start before and stop after.
    witnesses: tuple[str, ...] = ("witness",)
    respawns: bool = False

    def add_files(self, tree: Path, binaries: Path) -> None:
        write(tree, "/etc/init.d/witness", WITNESS)
        if self.service == "openrc":
            write(tree, "/etc/init.d/native", OPENRC_WITNESS)
            write(tree, "/etc/init.d/mount-ro", OPENRC_MOUNT_RO)
            (tree / "etc/runlevels/shutdown/mount-ro").symlink_to("/etc/init.d/mount-ro")
        if self.service is None:
            # Emulation would spend minutes on unpacking it.
            build = ["env", "DPKG_DEB_COMPRESSOR_TYPE=none", f"{SOURCE}/init/build-deb"]
            package = call(*build, "--binaries", binaries, "--output", tree.parent)
            shutil.move(package, tree / "root/ringlogd.deb")
        else:
            call("env", f"DESTDIR={tree}", SOURCE / "init/install", "--init", self.service, "--binaries", binaries)


SYSVINIT = Guest(
    build="glibc",
    architecture="amd64",
    packages="sysvinit-core",
    init="/sbin/init",
    service=None,
    install="dpkg -i /root/ringlogd.deb; update-rc.d witness defaults",
    reload="service ringlogd reload",
    upgrade="dpkg -i /root/ringlogd.deb",
)
GUESTS = {
    "openrc": Guest(
        build="musl",
        architecture="amd64",
        packages="openrc,initscripts",
        init="/sbin/openrc-init",
        service="openrc",
        install=f"{ADD_ACCOUNT}; rc-update add ringlogd boot; rc-update add witness; rc-update add native; openrc",
        reload="rc-service ringlogd reload",
        upgrade=f"{REPLACE_BINARY}; rc-service ringlogd upgrade",
        power_off="openrc-shutdown --poweroff now",
        witnesses=("witness", "native"),
    ),
    "sysvinit": SYSVINIT,
    "aarch64": replace(
        SYSVINIT,
        build="aarch64",
        architecture="arm64",
        service="sysv",
        install=f"{ADD_ACCOUNT}; update-rc.d ringlogd defaults; update-rc.d witness defaults; service ringlogd start",
        upgrade=f"{REPLACE_BINARY}; service ringlogd upgrade",
    ),
    "inittab": replace(
        SYSVINIT,
        install=f"""dpkg -i /root/ringlogd.deb; service ringlogd stop; update-rc.d ringlogd disable
            echo '{RESPAWN}' >>/etc/inittab; telinit q""",
        reload="ringlogctl reload",
        witnesses=(),
        respawns=True,
    ),
}
