//! Opening the system's bundle of certificate authorities, which a sandboxed child cannot look for.

use std::io;

use nix::fcntl::OFlag;

use super::Granted;
use ringlog_sys::safe_path::SafePath;

/// It is public, so any child may have it. `SSL_CERT_FILE` overrides the usual places.
pub fn open() -> Granted<()> {
    let missing = || io::Error::other("none are installed; install ca-certificates, or set `ca`");
    let path = std::path::absolute(openssl_probe::probe().cert_file.ok_or_else(missing)?)?;
    Ok(((), vec![SafePath::find(&path, None)?.open(OFlag::O_RDONLY, 0)?.into()]))
}
