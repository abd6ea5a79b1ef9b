//! What is done to the daemon in a round.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use super::audit::drops;
use super::{Chaos, INPUTS, VARIANTS};
use crate::harness::usual::slow_line;
use crate::harness::{
    Load, Sender, Signal, Status, namespace, net, procfs, retry_interrupted, signal, wait_for, wait_until,
};

const PER_SECOND: u64 = if cfg!(debug_assertions) { 2000 } else { 3000 };
/// The messages that each load sends at once after a quiet spell, which is far more than a small ring holds.
const BURST: u64 = if cfg!(debug_assertions) { 4000 } else { 10_000 };
const ROLES: [&str; 7] =
    ["monitor", "reader.streams", "reader.network", "reader.local", "worker", "output", "housekeeping"];
/// Each is well within the watchdog's time, and a batch of them is not.
const SLOW_LINE_BYTES: usize = if cfg!(debug_assertions) { 1500 } else { 30_000 };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Signal(&'static str, Signal),
    KillEverything,
    /// And start again, after a reboot. It may harm the backlog in between.
    Stop {
        harms: bool,
    },
    Reload,
    /// It may be refused, as a reload may.
    Upgrade,
    Rotate,
    MountOverLogs,
    SlowRecords,
    FillOrFreeLogDisk,
    FillOrFreeStateDisk,
    StopOrStartCollector,
    /// A mute store keeps what it gets, and so gets it again.
    MuteOrUnmuteStore,
    /// Long enough for the daemon to give memory back. The next faults meet it at rest, or in the burst that follows.
    QuietSpell,
    /// Flips a bit in each spool segment and file of waiting lines, or cuts or deletes it.
    Damage,
}

/// A connection whose far end may be killed.
struct LossyStream(TcpStream);

impl Write for LossyStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        retry_interrupted(|| self.0.write(bytes)).or(Ok(bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_before_a_reload(status: &Status) -> bool {
    status.json["state"] == "reloading" || !status.json["refusal"].is_null()
}

impl Chaos {
    /// Without `harms`, no fault gives an output a reason to drop anything.
    pub(super) fn play_round(&mut self, restarts: bool, harms: bool, is_long_run: bool) {
        self.carried = drops(&self.daemon.status()).into_iter().map(|(name, count)| (name, -count)).collect();
        self.limits_met = Default::default();
        let mut faults = Vec::from_iter(
            ROLES.iter().flat_map(|who| [Signal::SIGKILL, Signal::SIGSTOP].map(|s| Fault::Signal(who, s))),
        );
        let kill = |who| Fault::Signal(who, Signal::SIGKILL);
        faults.extend([kill("worker"), kill("output"), Fault::Reload, Fault::Rotate].repeat(3));
        faults.extend([Fault::Reload, Fault::Upgrade, Fault::MountOverLogs, Fault::SlowRecords]);
        // Twice each, so that the round ends with all of them undone.
        faults.extend([Fault::FillOrFreeLogDisk, Fault::StopOrStartCollector, Fault::MuteOrUnmuteStore].repeat(2));
        faults.extend(is_long_run.then_some(Fault::QuietSpell));
        faults.extend([Fault::FillOrFreeStateDisk, Fault::Damage].repeat(if harms { 2 } else { 0 }));
        faults.extend([Fault::KillEverything, Fault::Stop { harms }].repeat(restarts.into()));
        self.chance.shuffle(&mut faults);
        println!("{faults:?}");
        self.start_loads();
        for fault in faults {
            std::thread::sleep(Duration::from_millis(self.chance.u64(0..200)));
            self.strike(fault);
        }
        self.end_loads(&["tcp", "joined", "udp", "unix"], false);
        self.continue_all();
        // It has every output, so that all can be audited.
        self.use_variant(0);
        wait_until("the last reload", || self.daemon.ctl(&["reload"]).code == 0);
        // The lines that were held when the whole daemon was killed would otherwise wait for their timeout.
        self.daemon.ctl(&["restart", "reader.streams"]).success();
        self.limits_met.drains += 2;
        self.daemon.ctl(&["flush"]).success();
    }

    fn start_loads(&mut self) {
        let client = format!("192.0.2.{}", self.chance.u8(1..4));
        let (tcp, joined) = (self.connect_as(&client, "in"), self.connect_as(&client, "joined"));
        let (udp, unix) = (Sender::udp_unpaced(self.daemon.port("in")), Sender::unix(self.daemon.path("log.sock")));
        self.peers.extend([(udp.sent().sender, "127.0.0.1".to_owned()), (unix.sent().sender, "_".to_owned())]);
        self.loads.extend(INPUTS.into_iter().zip([tcp, udp, unix].map(|sender| Load::start(sender, PER_SECOND))));
        self.loads.insert("joined", Load::start(joined, PER_SECOND / 4));
    }

    /// As a balancer does.
    pub(super) fn connect_as(&mut self, client: &str, port: &str) -> Sender {
        let mut sender = Sender::stream(self.connect(port));
        sender.send_raw(format!("PROXY TCP4 {client} 127.0.0.1 40000 601\r\n"));
        self.peers.insert(sender.sent().sender, client.to_owned());
        sender
    }

    fn connect(&self, port: &str) -> LossyStream {
        LossyStream(TcpStream::connect(net::loopback(self.daemon.port(port))).unwrap())
    }

    fn end_loads(&mut self, inputs: &[&'static str], cut: bool) {
        for input in inputs {
            let series = if *input == "joined" { &mut self.traces } else { &mut self.series };
            series.push((self.loads.remove(input).unwrap().finish().sent(), cut));
        }
    }

    fn continue_all(&self) {
        procfs::children(self.daemon.pid()).into_iter().for_each(|pid| _ = signal(pid, Signal::SIGCONT));
    }

    /// Stops every process, and returns a status after which none has counted anything.
    fn freeze(&self) -> Status {
        let supervisor = self.daemon.pid();
        wait_for("every process to stand still", || {
            signal(supervisor, Signal::SIGCONT);
            let stopped = procfs::children(supervisor);
            stopped.iter().for_each(|&pid| _ = signal(pid, Signal::SIGSTOP));
            wait_until("the children to stop", || {
                stopped.iter().all(|&pid| !procfs::is_alive(pid) || procfs::is_stopped(pid))
            });
            let status = self.daemon.status();
            signal(supervisor, Signal::SIGSTOP);
            wait_until("the supervisor to stop", || procfs::is_stopped(supervisor));
            // A successor that was started meanwhile has been running.
            procfs::children(supervisor).iter().all(|pid| stopped.contains(pid)).then_some(status)
        })
    }

    /// A TCP load may be held back, and so ends only once its connection has.
    fn launch_again(&mut self, dropped: impl IntoIterator<Item = (&'static str, i64)>) {
        dropped.into_iter().for_each(|(name, count)| *self.carried.entry(name).or_default() += count);
        self.end_loads(&["tcp", "joined"], true);
        self.stderr_start = self.daemon.stderr().len();
        self.daemon.launch();
        self.start_loads();
    }

    fn strike(&mut self, fault: Fault) {
        self.limits_met.stops += u64::from(matches!(fault, Fault::Stop { .. }));
        self.limits_met.drains += u64::from(matches!(fault, Fault::Stop { .. } | Fault::Reload | Fault::Upgrade));
        match fault {
            Fault::Signal(who, number) => self.signal(who, number),
            Fault::KillEverything => {
                self.end_loads(&["unix", "udp"], true);
                let status = self.freeze();
                self.limits_met.killed_before_a_reload |= is_before_a_reload(&status);
                self.daemon.kill_everything();
                self.launch_again(drops(&status));
            }
            Fault::Stop { harms } => {
                self.end_loads(&["unix", "udp"], false);
                self.continue_all();
                self.limits_met.killed_before_a_reload |= self.disks[1].1 && is_before_a_reload(&self.daemon.status());
                signal(self.daemon.pid(), Signal::SIGTERM);
                // With the state disk full, what is undelivered stays in run_dir.
                if self.daemon.wait_for_exit().success() {
                    self.daemon.reboot();
                    harms.then(|| self.damage(self.daemon.state_dir.join("backlog")));
                } else {
                    assert!(self.disks[1].1, "the stop failed");
                }
                self.launch_again(self.announced());
            }
            Fault::Reload => {
                let variant = self.chance.usize(0..VARIANTS);
                println!("variant {variant}");
                self.use_variant(variant);
                self.daemon.hang_up();
            }
            Fault::Upgrade => {
                self.continue_all();
                let upgrade = self.daemon.ctl(&["upgrade"]);
                assert!(upgrade.code == 0 || self.disks[1].1, "{}", upgrade.stderr);
            }
            Fault::Rotate => {
                let (live, number) = (self.safe_file(), self.earlier_files.len() + 1);
                let archive = live.with_extension(number.to_string());
                self.earlier_files.extend(fs::rename(live, &archive).is_ok().then_some(archive));
            }
            Fault::MountOverLogs => self.mount_over_logs(),
            Fault::SlowRecords => {
                let mut connection = self.connect("slow");
                connection.0.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
                connection.write_all(slow_line(SLOW_LINE_BYTES).repeat(40).as_bytes()).unwrap();
            }
            Fault::FillOrFreeLogDisk | Fault::FillOrFreeStateDisk => {
                let (disk, is_full) = &mut self.disks[usize::from(fault == Fault::FillOrFreeStateDisk)];
                if std::mem::replace(is_full, !*is_full) { disk.free() } else { disk.fill() }
            }
            Fault::StopOrStartCollector => {
                if self.collector_is_up {
                    self.collector.kill_everything()
                } else {
                    self.collector.launch()
                }
                self.collector_is_up = !self.collector_is_up;
            }
            Fault::MuteOrUnmuteStore => {
                self.store.state().is_mute ^= true;
                self.store.server.close_connections();
            }
            Fault::QuietSpell => {
                let length = Duration::from_millis(self.chance.u64(3000..4000));
                self.loads.values().for_each(|load| load.pause(length, BURST));
                std::thread::sleep(length - Duration::from_millis(self.chance.u64(0..400)));
            }
            Fault::Damage => {
                let mut files = self.daemon.files_in("state/spool");
                files.retain(|file| file.extension().is_some_and(|kind| kind == "spool"));
                let waiting = self.daemon.files_in("state/waiting");
                self.limits_met.damaged_while_resuming |=
                    !self.disks[0].1 && waiting.iter().any(|file| file.extension().is_none());
                files.into_iter().chain(waiting).for_each(|file| self.damage(file));
            }
        }
    }

    /// To whichever are there: a reload may be replacing them, or an earlier fault.
    fn signal(&mut self, who: &str, number: Signal) {
        let ours = procfs::tree(self.daemon.pid());
        let pids = self.daemon.status().processes_of(who).into_iter().filter_map(|process| process.pid());
        let pids: Vec<u32> = pids.filter(|pid| ours.contains(pid) && signal(*pid, number)).collect();
        wait_until("the signal to land", || pids.iter().all(|&pid| !procfs::is_alive(pid) || procfs::is_stopped(pid)));
    }

    /// It may have been delivered and deleted meanwhile. Its first pages are spared, whose loss repeats lines.
    fn damage(&mut self, path: PathBuf) {
        let Ok(file) = File::options().read(true).write(true).open(&path) else { return };
        let Some(length) = Some(file.metadata().unwrap().len()).filter(|&length| length > 8192) else { return };
        let (at, mut byte) = (self.chance.u64(8192..length), [0]);
        println!("damage to {path:?} at {at} of {length}");
        self.limits_met.damaged_before_a_worker |= path.to_string_lossy().contains("/spool/reader.");
        let _ = match self.chance.u8(0..4) {
            0 => file.set_len(at),
            1 => fs::remove_file(path),
            _ => file.read_exact_at(&mut byte, at).and_then(|()| file.write_all_at(&[byte[0] ^ 16], at)),
        };
    }

    /// The file that `safe` writes now, by a path that no later mount hides.
    pub(super) fn safe_file(&self) -> PathBuf {
        self.daemon.path(&format!("mounts/{}/safe", self.mounts))
    }

    fn mount_over_logs(&mut self) {
        // A write that a kill interrupts can be completed only in a file that can still be reached.
        self.continue_all();
        self.daemon.pids("output");
        self.earlier_files.push(self.safe_file());
        self.mounts += 1;
        let directory = self.safe_file().with_file_name("");
        fs::create_dir_all(&directory).unwrap();
        namespace::bind(directory, self.daemon.path("logs"));
    }
}
