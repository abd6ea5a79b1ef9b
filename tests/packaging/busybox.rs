//! Busybox's tools, for the scripts that must need no others.

use std::path::PathBuf;

use super::machine::Machine;
use crate::harness::{Peer, skip};

/// Sets `PATH` to only those tools, once [`install`] has run.
pub const ONLY_BUSYBOX: &str = "PATH=/usr/local/busybox";

/// Debian's build leaves these two out. The mocks take busybox's options, and no others.
const ADDGROUP: &str = r#"[ "$1" = -S ] && [ $# = 2 ] && exec /usr/sbin/groupadd --system "$2""#;
const ADDUSER: &str = r#"
while getopts SDHG:h:s:g: option; do
    case $option in
        S) flags="$flags --system" ;;
        G) flags="$flags --gid $OPTARG" ;;
        \?) exit 1 ;;
    esac
done
shift $((OPTIND - 1))
exec /usr/sbin/useradd $flags "$@"
"#;

fn program() -> PathBuf {
    Peer::unpacked_root().join("busybox/bin/busybox")
}

pub fn is_missing() -> bool {
    skip::unless(program().exists(), "busybox (run tests/fetch-peers)")
}

/// It also becomes the machine's `/bin/sh`.
pub fn install(machine: &Machine) {
    machine.scratch.write("/usr/local/busybox/addgroup", &format!("#!/bin/sh\n{ADDGROUP}\n"));
    machine.scratch.write("/usr/local/busybox/adduser", &format!("#!/bin/sh{ADDUSER}"));
    machine.expect(0, &format!("cd /usr/local/busybox; cp {} .; chmod +x *", program().display()));
    machine.expect(0, "cd /usr/local/busybox; ./busybox --install -s .; rm -f install; ln -sf $PWD/busybox /bin/sh");
}
