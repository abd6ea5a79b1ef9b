//! Taking records from the kernel log: which are new, how many were missed, and when each was logged.

use std::io::{self, ErrorKind, Read};

use ringlog_syslog::{Framer, Framing, Message};

use super::line::{KernelLine, Style};

/// `/dev/kmsg` refuses a read that is too short for its next record.
const READ_BYTES: usize = 16 << 10;
const READS_IN_A_ROW: usize = 1024;

/// Both in microseconds.
#[derive(Clone, Copy)]
pub struct Now {
    pub wall: i64,
    /// Like the kernel's stamps, it stands still during a suspend.
    pub uptime: i64,
}

pub struct KernelRecord<'a> {
    pub message: Message<'a>,
    pub sequence: Option<u64>,
    pub time: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    /// There is nothing more for now.
    Empty,
    /// It was time to let others have a turn.
    Busy,
    /// A plain file's end, or a pipe without a writer.
    End,
}

pub struct Log {
    /// The number of the next record, if any of this boot has been seen.
    pub cursor: Option<u64>,
    /// Records that were overwritten unread, since this was last reset.
    pub missed: u64,
    pub style: Style,
    /// The backlog is over.
    is_live: bool,
    limit: usize,
    framer: Framer,
    message: Vec<u8>,
}

impl Log {
    pub fn new(cursor: Option<u64>, limit: usize) -> Self {
        let framer = Framer::new(Framing::Lines, READ_BYTES.max(limit));
        Log { cursor, missed: 0, style: Style::default(), is_live: false, limit, framer, message: Vec::new() }
    }

    pub fn read(
        &mut self,
        mut device: impl Read,
        clock: impl Fn() -> Now,
        mut emit: impl FnMut(KernelRecord),
    ) -> io::Result<Pause> {
        let mut buffer = [0; READ_BYTES];
        for _ in 0..READS_IN_A_ROW {
            let pause = match device.read(&mut buffer) {
                Ok(0) => Pause::End,
                Ok(length) => {
                    self.take(&buffer[..length], clock(), &mut emit);
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => Pause::Empty,
                // Records were overwritten. The next one's number says how many.
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::Interrupted) => continue,
                Err(error) => return Err(error),
            };
            self.is_live = true;
            return Ok(pause);
        }
        Ok(Pause::Busy)
    }

    fn take(&mut self, bytes: &[u8], now: Now, emit: &mut impl FnMut(KernelRecord)) {
        self.framer.feed(bytes, |line, cut| {
            let Some(line) = KernelLine::read(line) else { return };
            if let Some(sequence) = line.sequence {
                let Some(gap) = sequence.checked_sub(self.cursor.unwrap_or(sequence)) else { return };
                self.missed += gap;
                self.cursor = Some(sequence + 1);
            }
            let age = line.uptime.filter(|_| !self.is_live).map_or(0, |uptime| (now.uptime - uptime).max(0));
            line.write_message(self.style, &mut self.message);
            let truncated = cut || self.message.len() > self.limit;
            self.message.truncate(self.limit);
            let message = Message { bytes: &self.message, truncated };
            emit(KernelRecord { message, sequence: line.sequence, time: now.wall - age });
        });
    }
}

#[cfg(test)]
mod tests {
    use nix::errno::Errno;

    use super::*;

    /// Gives one result to each read, as `/dev/kmsg` does.
    struct Device(Vec<Result<&'static str, Errno>>);

    impl Read for Device {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            if self.0.is_empty() { Err(Errno::EAGAIN) } else { self.0.remove(0) }?.as_bytes().read(buffer)
        }
    }

    fn read(log: &mut Log, now: Now, reads: &[Result<&'static str, Errno>]) -> Vec<(u64, i64)> {
        let mut records = Vec::new();
        let pause =
            log.read(Device(reads.to_vec()), || now, |record| records.push((record.sequence.unwrap(), record.time)));
        assert_eq!(pause.unwrap(), Pause::Empty);
        records
    }

    #[test]
    fn broken_pipe_is_a_counted_gap_and_reading_goes_on() {
        let mut log = Log::new(Some(5), 100);
        let reads = [Ok("6,4,0,-;old\n"), Ok("6,5,0,-;a\n DEVICE=b8:0\n"), Err(Errno::EPIPE), Ok("6,46,0,-;b\n")];
        assert_eq!(read(&mut log, Now { wall: 0, uptime: 0 }, &reads), [(5, 0), (46, 0)]);
        assert_eq!((log.missed, log.cursor), (40, Some(47)));
    }

    #[test]
    fn backlog_is_dated_from_boot_and_live_records_ignore_a_suspend() {
        let mut log = Log::new(None, 100);
        let backlog = [Ok("6,1,100,-;early\n"), Ok("6,2,950,-;ahead of the clock\n")];
        assert_eq!(read(&mut log, Now { wall: 5000, uptime: 900 }, &backlog), [(1, 4200), (2, 5000)]);
        let wall = 5000 + 8 * 3600 * 1_000_000;
        assert_eq!(read(&mut log, Now { wall, uptime: 2000 }, &[Ok("6,3,1000,-;awake\n")]), [(3, wall)]);
        assert_eq!(log.missed, 0);
    }
}
