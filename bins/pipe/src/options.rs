//! `ringlog-pipe`'s flags, the config that they stand for, and what is refused at the start.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Parser, ValueEnum, value_parser};
use nix::unistd::{AccessFlags, access, geteuid};
use ringlog_config::plan::{HandlerProtocol, Plan, WhenFull};
use ringlog_config::written::{
    Config, Destination, Input, InputOptions, Interval, Output, Program, Size, Spool, StdinInput,
};
use ringlog_syslog::Framing;

const INPUT: &str = "stdin";
const OUTPUT: &str = ringlog_ipc::instance::PIPE_OUTPUT;
const MAX_LINE: Size = Size(1 << 20);
const RING_SIZE: Size = Size(4 << 20);

/// Drains a log pipe into a queue, and deals its lines to a pool of handler programs.
///
/// Each line's bytes pass unchanged, up to 1 MiB. A line that is not acknowledged goes to another handler.
/// At the end of its input it delivers what is queued and exits with 0, or with 75 if lines stay queued for the next
/// run. After TERM or INT it reads on until the end of its input or the deadline.
#[derive(Clone, Debug, Parser)]
#[command(name = "ringlog-pipe", version)]
pub struct Options {
    /// How many handlers run at once. Only 1 keeps the order of the lines
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..=256))]
    pub handlers: u32,

    /// How a handler says that it is done with a line
    #[arg(long, value_enum, default_value_t = Protocol::Ack)]
    pub protocol: Protocol,

    /// The lines that a handler may hold unacknowledged
    #[arg(long, value_name = "LINES", default_value_t = 1, value_parser = value_parser!(u32).range(1..=65_536))]
    pub window: u32,

    /// For omprog: wrap up to this many lines in a transaction
    #[arg(long, value_name = "LINES", value_parser = value_parser!(u32).range(1..=65_536))]
    pub transaction: Option<u32>,

    /// Replace a handler that makes no progress for this long
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub timeout: Interval,

    /// When it stops with input unfinished or after a signal: the time from the end of a handler's input to TERM
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    pub close_timeout: Interval,

    /// The directory for this pipe's queue [default: one for this command, in /var/tmp/ringlog-pipe-UID]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,

    /// The most that may wait on disk
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    pub spool_size: Size,

    /// With a full spool, stop reading instead of dropping lines
    #[arg(long = "block", alias = "hold")]
    pub hold: bool,

    /// Where lines go that keep killing handlers [default: pipe/dead-letters in the state directory]
    #[arg(long, value_name = "FILE")]
    pub dead_letters: Option<PathBuf>,

    /// Read this FIFO, which is created if it is missing, instead of standard input
    #[arg(long, value_name = "PATH")]
    pub fifo: Option<PathBuf>,

    /// Append problems, and what handlers write to standard error, to this file instead of standard error
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,

    /// Whom to become when started as root [default: the state directory's owner, or else nobody]
    #[arg(long, value_name = "NAME|UID")]
    pub user: Option<String>,

    /// How long to go on reading and delivering after TERM or INT
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    pub deadline: Interval,

    /// At the end of the input, how long to wait for handlers that only fail
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    pub linger: Interval,

    /// The handler and its arguments. No shell is involved
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Protocol {
    /// It writes the byte 1
    #[value(alias = "byte")]
    Ack,
    /// It writes the line OK, as for rsyslog's omprog
    Omprog,
    /// It does not: a line is done once it has been read
    #[value(alias = "none")]
    NoAck,
}

impl Options {
    /// A reader that queues standard input as it is, and an output that runs the handlers.
    pub(super) fn config(&self, run_dir: PathBuf, state_dir: PathBuf, dead_letters: &Path) -> Config {
        let options = InputOptions { unparsed: Some(true), ..Default::default() };
        let program = Program {
            command: self.command.clone(),
            inherit_environment: true,
            handlers: Some(self.handlers),
            protocol: match self.protocol {
                Protocol::Ack => HandlerProtocol::Ack,
                Protocol::Omprog => HandlerProtocol::Omprog,
                Protocol::NoAck => HandlerProtocol::NoAck,
            },
            window: Some(self.window),
            transaction: self.transaction,
            timeout: Some(self.timeout),
            close_timeout: Some(self.close_timeout),
            dead_letters: Some(self.dead_letters.as_deref().unwrap_or(dead_letters).to_owned()),
            ..Default::default()
        };
        let when_full = Some(if self.hold { WhenFull::Block } else { WhenFull::Drop });
        let output = Output {
            from: Some(vec![INPUT.to_owned()]),
            verbatim: true,
            ring_size: Some(RING_SIZE),
            spool: Spool { max_size: Some(self.spool_size), when_full, ..Default::default() },
            ..Output::new(Destination::Program(program))
        };
        Config {
            run_dir: Some(run_dir),
            state_dir: Some(state_dir),
            model: Some(4),
            max_message_size: Some(MAX_LINE),
            inputs: [(INPUT.to_owned(), Input::Stdin(StdinInput { framing: Framing::Lines, options }))].into(),
            outputs: [(OUTPUT.to_owned(), output)].into(),
            ..Config::default()
        }
    }

    /// It comes before any line is read.
    pub(super) fn check(&self, plan: &Plan) -> Result<()> {
        if let Some(fault) = plan.missing_programs().pop() {
            bail!(fault);
        }
        let Some(path) = &self.dead_letters else { return Ok(()) };
        can_write(&std::path::absolute(path)?)
            .with_context(|| format!("uid {} cannot write --dead-letters {}", geteuid(), path.display()))
    }
}

/// It creates nothing, so that the file's presence still means that there are dead letters.
fn can_write(path: &Path) -> io::Result<()> {
    let nearest = path.ancestors().find(|part| part.exists()).unwrap_or(path);
    match (nearest == path, nearest.is_dir()) {
        (true, true) => Err(io::ErrorKind::IsADirectory.into()),
        (true, false) => Ok(access(nearest, AccessFlags::R_OK | AccessFlags::W_OK)?),
        (false, true) => Ok(access(nearest, AccessFlags::W_OK | AccessFlags::X_OK)?),
        (false, false) => Err(io::ErrorKind::NotADirectory.into()),
    }
}
