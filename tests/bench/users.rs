//! Several uids that send to one Unix socket, which needs root.

use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::unistd::{Uid, seteuid};
use socket2::SockRef;

use crate::harness::{Process, TIMEOUT, Tenant};

pub const UIDS: Range<u32> = 5000..5020;

pub struct Message {
    pub uid: u32,
    pub bytes: Vec<u8>,
}

/// Senders of datagrams. Each uid has an idle process to which its messages are credited. journald caches what
/// it knows of a sender by pid, and would read `/proc` for every message if one pid kept changing its uid.
pub struct Users(Vec<(Tenant, Process)>);

impl Users {
    pub fn connect(socket: &Path) -> Self {
        let connect = |uid| {
            let mut idle = Command::new("cat");
            let process = Process::spawn(idle.uid(uid).gid(uid).stdin(Stdio::piped()), Path::new("/dev/null"));
            (Tenant::connect(uid, socket).unwrap().with_pid(process.pid()), process)
        };
        Users(UIDS.map(connect).collect())
    }

    pub fn send(&self, message: &Message) {
        self.0[(message.uid - UIDS.start) as usize].0.send_raw(&message.bytes);
    }
}

/// A connection for each uid, which is several times as fast as datagrams.
pub struct UserStreams(Vec<BufWriter<UnixStream>>);

impl UserStreams {
    pub fn connect(socket: &Path) -> Self {
        let connect = |uid| {
            seteuid(Uid::from_raw(uid)).unwrap();
            let stream = UnixStream::connect(socket);
            seteuid(Uid::from_raw(0)).unwrap();
            let stream = stream.unwrap();
            // With little in flight, the uids' lines are received as finely mixed as they are flushed.
            SockRef::from(&stream).set_send_buffer_size(4096).unwrap();
            stream.set_write_timeout(Some(TIMEOUT)).unwrap();
            BufWriter::new(stream)
        };
        UserStreams(UIDS.map(connect).collect())
    }

    pub fn send(&mut self, message: &Message) {
        let stream = &mut self.0[(message.uid - UIDS.start) as usize];
        stream.write_all(&message.bytes).and_then(|()| stream.write_all(b"\n")).unwrap();
    }

    pub fn flush(&mut self) {
        self.0.iter_mut().for_each(|stream| stream.flush().unwrap());
    }
}
