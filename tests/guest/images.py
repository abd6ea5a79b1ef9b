"""Debian 12 for the guests: root filesystems, kernels and disks. All but the disks are made once and kept."""

import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / "target/guests"
SUITE = "bookworm"
PACKAGES = "cron,e2fsprogs,ifupdown,logrotate,mawk,mount,passwd,strace"
# In the order of their dependencies. A kernel has those built in that it has no file for.
MODULES = "virtio virtio_ring virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci virtio_blk virtio_console"


def call(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def cached(name: str, make: Callable[[Path], object]) -> Path:
    done, draft = CACHE / name, CACHE / f"{name}.draft"
    if not done.exists():
        print(f"making {done}", flush=True)
        shutil.rmtree(draft, ignore_errors=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        make(draft)
        draft.rename(done)
    return done


def bootstrap(variant: str, architecture: str, packages: str, target: Path) -> None:
    """It takes the packages from this machine's mirror, and leaves this machine's apt and mounts alone."""
    mirror = call("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()[0]
    options = [f"--variant={variant}", f"--architectures={architecture}"]
    options += [f"--include={package}" for package in packages.split(",")]
    call("unshare", "--mount", "mmdebstrap", "--quiet", *options, SUITE, target, f"deb {mirror} {SUITE} main")


def root(architecture: str, init: str) -> Path:
    """A configured system. `init` is the packages of its init system."""
    packages = f"{PACKAGES},{init}"

    def make(tree: Path) -> None:
        if architecture == "amd64":
            return bootstrap("apt", architecture, packages, tree)
        # Packages' scripts cannot run here, so the other processor's programs go over a system in which they have.
        call("cp", "--archive", root("amd64", init), tree)
        archive = tree.with_suffix(".tar")
        bootstrap("extract", architecture, f"?essential,{packages}", archive)
        call("tar", "-xf", archive, "-C", tree, "--keep-directory-symlink", "./bin", "./lib", "./sbin", "./usr")
        archive.unlink()

    return cached(f"{init.split(',')[0]}-{architecture}", make)


def boot_files(architecture: str) -> Path:
    """A directory with `kernel` and `initramfs`."""

    def make(result: Path) -> None:
        tree, initramfs = result / "tree", result / "files"
        (initramfs / "modules").mkdir(parents=True)
        bootstrap("extract", architecture, f"linux-image-cloud-{architecture},busybox-static", tree)
        shutil.copy(next(tree.glob("boot/vmlinuz-*")), result / "kernel")
        shutil.copy(tree / "bin/busybox", initramfs)
        shutil.copy(HERE / "initramfs-init", initramfs / "init")
        for number, module in enumerate(MODULES.split()):
            for file in tree.glob(f"lib/modules/**/{module}.ko"):
                shutil.copy(file, initramfs / f"modules/{number}.ko")
        call("sh", "-c", 'cd "$0" && find . | cpio --quiet --create --format newc >../initramfs', initramfs)
        shutil.rmtree(tree)
        shutil.rmtree(initramfs)

    return cached(f"boot-{architecture}", make)


def write(tree: Path, path: str, text: str) -> None:
    file = tree / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(0o755 if text.startswith("#!") else 0o644)


def make_disk(tree: Path, disk: Path) -> None:
    """Consumes the tree. Once init has started its services, the system offers a shell on the virtio port."""
    write(tree, "/etc/hostname", "guest\n")
    write(tree, "/etc/hosts", "127.0.0.1 localhost guest\n")
    write(tree, "/etc/resolv.conf", "")
    write(tree, "/etc/fstab", "/dev/vda / ext4 defaults 0 1\n")
    write(tree, "/etc/network/interfaces", "auto lo\niface lo inet loopback\n")
    write(tree, "/etc/rc.local", '#!/bin/sh\nset -- /dev/vport*\nsetsid -f sh -c "echo ready; exec sh" <>"$1" >&0 2>&0\n')
    disk.touch()
    os.truncate(disk, 2 << 30)
    call("mke2fs", "-q", "-t", "ext4", "-d", tree, disk)
    shutil.rmtree(tree)


def was_unmounted(disk: Path) -> bool:
    return "needs_recovery" not in call("tune2fs", "-l", disk)
