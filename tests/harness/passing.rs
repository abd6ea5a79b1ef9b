//! Starting a program with descriptors at chosen numbers.

use std::os::fd::{AsRawFd, BorrowedFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

/// A [`super::Daemon::wrapper`] that also sets `variables`, as a shell writes them. The test must run [`super::alone`],
/// since every program that it starts from now on inherits the descriptors.
pub fn wrapper<'a>(descriptors: impl IntoIterator<Item = (usize, BorrowedFd<'a>)>, variables: &str) -> Vec<String> {
    // By way of high numbers, so that none is overwritten before it is moved.
    let (mut up, mut down) = (String::new(), String::new());
    for (number, descriptor) in descriptors {
        fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty())).unwrap();
        up += &format!(" {}<&{}-", 200 + number, descriptor.as_raw_fd());
        down += &format!(" {number}<&{}-", 200 + number);
    }
    ["bash", "-c", &format!(r#"exec{up}{down}; {variables} exec "$@""#), "-"].map(Into::into).into()
}
