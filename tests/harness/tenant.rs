//! Acting as another uid, which needs root.

use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use nix::sys::socket::{ControlMessage, MsgFlags, UnixCredentials, sendmsg};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};

use super::{Numbered, Sent, TIMEOUT, retry_interrupted};

/// Runs `body` on a thread that files treat as `uid`.
pub fn as_uid<T: Send>(uid: u32, body: impl FnOnce() -> T + Send) -> T {
    let body = move || {
        setfsgid(Gid::from_raw(uid));
        setfsuid(Uid::from_raw(uid));
        body()
    };
    std::thread::scope(|scope| scope.spawn(body).join().unwrap())
}

/// A blocking sender on a Unix datagram socket, whose messages the kernel credits to its uid.
pub struct Tenant {
    socket: UnixDatagram,
    credentials: UnixCredentials,
    messages: Numbered,
}

impl Tenant {
    pub fn connect(uid: u32, path: impl AsRef<Path>) -> io::Result<Self> {
        let (socket, path) = (UnixDatagram::unbound()?, path.as_ref());
        as_uid(uid, || socket.connect(path))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        let credentials = nix::libc::ucred { pid: std::process::id() as i32, uid, gid: uid }.into();
        Ok(Tenant { socket, credentials, messages: Numbered::default() })
    }

    /// The kernel then credits its messages to this process, in place of the test's own.
    pub fn with_pid(self, pid: u32) -> Self {
        Tenant { credentials: nix::libc::ucred { pid: pid as i32, ..self.credentials.into() }.into(), ..self }
    }

    /// Sends the next `count` numbered messages.
    #[track_caller]
    pub fn send(&mut self, count: u64) -> Sent {
        for _ in 0..count {
            let message = self.messages.message();
            self.send_raw(message);
        }
        self.messages.sent()
    }

    #[track_caller]
    pub fn send_raw(&self, bytes: impl AsRef<[u8]>) {
        let (parts, control) = ([IoSlice::new(bytes.as_ref())], [ControlMessage::ScmCredentials(&self.credentials)]);
        retry_interrupted(|| sendmsg::<()>(self.socket.as_raw_fd(), &parts, &control, MsgFlags::empty(), None))
            .expect("a send should neither fail nor hang");
    }
}
