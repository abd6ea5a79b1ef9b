use std::io;
use std::os::fd::OwnedFd;

use ringlog_config::plan::KernelSource;

pub fn open_source(_kernel: &KernelSource) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}
