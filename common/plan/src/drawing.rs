//! The plan as `--check` prints it.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use indexmap::IndexSet;

use crate::{
    DEFAULT_RING_BYTES, Destination, Feeds, NETWORK_RING_BYTES, Plan, Process, ProcessId, Queue, ReaderLoop, Size,
    Source, TcpListen, WhenFull,
};

/// Longer lists end in a count, so that a thousand tenants fit on a screen.
const MAX_LISTED: usize = 12;

const MODELS: [&str; 6] = [
    "one reader pool, which parses and writes",
    "several reader pools, which parse and write",
    "a worker pool for each reader pool, which parses and writes",
    "reader pools that parse, and output pools",
    "a worker pool for each reader pool, and output pools",
    "reader pools, shared worker pools and output pools",
];

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "Dialect: {}.", self.dialect)?;
        let model = usize::from(self.settings.model);
        writeln!(f, "Model {model}: {}.", MODELS[model.clamp(1, MODELS.len()) - 1])?;
        match model {
            ..=3 => writeln!(
                f,
                "It gives up two promises: a slow or dead destination can hold up the inputs,\n\
                 and after a SIGKILL a file may not get each line exactly once."
            )?,
            4 => writeln!(f, "Readers never wait for a destination, but they parse, and so take bursts more slowly.")?,
            _ => writeln!(f, "It gives up nothing: readers never wait for an output, and a file gets each line once.")?,
        }
        self.draw_processes(f)?;
        self.draw_sizes(f)?;
        if !self.tables.is_empty() {
            writeln!(f, "\nTables")?;
        }
        for table in &self.tables {
            let (rows, kib) = (if table.rows == 1 { "row" } else { "rows" }, table.length.div_ceil(1024));
            writeln!(f, "  {}: {} {rows}, in {kib} KiB of memory", table.name, table.rows)?;
        }
        if !self.warnings.is_empty() {
            writeln!(f, "\nWarnings")?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "  {warning}"))
    }
}

impl Plan {
    fn draw_processes(&self, f: &mut Formatter) -> fmt::Result {
        let sources: HashMap<&String, &Source> = self.inputs.iter().map(|input| (&input.name, &input.source)).collect();
        let targets: HashMap<&String, &Destination> = self.outputs.iter().map(|each| (&each.name, &each.to)).collect();
        let mut filled: HashMap<&ProcessId, Vec<String>> = HashMap::new();
        for queue in &self.queues {
            filled.entry(&queue.producer).or_default().push(describe_queue(queue));
        }
        let (run_dir, state_dir) = (self.settings.run_dir.display(), self.settings.state_dir.display());
        writeln!(f, "\nsupervisor (run_dir {run_dir}, state_dir {state_dir})")?;
        draw_list(f, "══▶", filled.remove(&ProcessId::supervisor()).unwrap_or_default())?;
        for process in &self.processes {
            writeln!(f, "{}{}", process.id, traits(process))?;
            draw_list(f, "◀──", shorten(&process.inputs, |name| format!("{name}: {}", sources[name])))?;
            draw_list(f, "══▶", filled.remove(&process.id).unwrap_or_default())?;
            draw_list(f, "──▶", shorten(&process.outputs, |name| format!("{name}: {}", targets[name])))?;
        }
        let mebibytes = self.queues.iter().map(|queue| queue.ring_bytes).sum::<u64>() as f64 / f64::from(1 << 20);
        writeln!(f, "\n◀── input   ══▶ queue   ──▶ output")?;
        let (children, queues) = (self.processes.len(), self.queues.len());
        writeln!(f, "Children: {children}. Queues: {queues}, with {mebibytes:.1}MiB of rings in run_dir.")
    }

    fn draw_sizes(&self, f: &mut Formatter) -> fmt::Result {
        let notes: IndexSet<_> = self.sizes.iter().collect();
        let subject_width = notes.iter().map(|note| note.subject.len()).max().unwrap_or(0);
        let value_width = notes.iter().map(|note| note.value.len()).max().unwrap_or(0);
        writeln!(f, "\nSizes")?;
        for note in &notes {
            writeln!(f, "  {:subject_width$}  {:value_width$}  from {}", note.subject, note.value, note.origin)?;
        }
        let subject = if notes.is_empty() { "All" } else { "All others" };
        let [usual, network] = [DEFAULT_RING_BYTES, NETWORK_RING_BYTES].map(|bytes| Size(bytes.into()));
        writeln!(f, "  {subject} are the built-in defaults: 1 process, and a ring of {usual} a queue,")?;
        writeln!(f, "  or {network} for a network input, on its way to a worker or to files.")
    }
}

fn draw_list(f: &mut Formatter, arrow: &str, lines: Vec<String>) -> fmt::Result {
    lines.iter().try_for_each(|line| writeln!(f, "    {arrow} {line}"))
}

fn shorten(names: &[String], describe: impl Fn(&String) -> String) -> Vec<String> {
    let rest = (names.len() > MAX_LISTED).then(|| format!("and {} more", names.len() - MAX_LISTED));
    names.iter().take(MAX_LISTED).map(describe).chain(rest).collect()
}

fn traits(process: &Process) -> String {
    let reader_loop = process.reader_loop.map(|reader_loop| match reader_loop {
        ReaderLoop::Dedicated => "dedicated recvmmsg loop",
        ReaderLoop::Epoll => "epoll loop",
        ReaderLoop::Tail => "tail loop",
        ReaderLoop::Kernel => "kernel log loop",
        ReaderLoop::Journal => "journal loop",
    });
    let user = process.user.as_ref().map(|user| format!("as {}", user.name));
    let traits: Vec<&str> =
        [reader_loop, process.parses.then_some("parses"), user.as_deref()].into_iter().flatten().collect();
    if traits.is_empty() { String::new() } else { format!(" ({})", traits.join(", ")) }
}

fn describe_queue(queue: &Queue) -> String {
    let mut text = queue.consumer.to_string();
    if let Feeds::Output(name) = &queue.feeds {
        text += &format!(" for {name}");
    }
    text += &format!(": ring {}", Size(queue.ring_bytes));
    if let Some(spool) = queue.spool {
        let then = if spool.when_full == WhenFull::Block { "block" } else { "drop" };
        text += &format!(", spool {}, then {then}", Size(spool.max_size));
    }
    text
}

impl Display for Source {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let on = self.interface().map_or(String::new(), |name| format!(" on {name}"));
        let stream =
            |tcp: &TcpListen| format!("{}{on}{}", tcp.listen, if tcp.tls.is_some() { " with TLS" } else { "" });
        match self {
            Source::Unix(socket) => write!(f, "Unix {}", socket.path.display()),
            Source::UnixStream(socket, _) => write!(f, "UnixStream {}", socket.path.display()),
            Source::Udp { listen, .. } => write!(f, "Udp {listen}{on}"),
            Source::Tcp(tcp) => write!(f, "Tcp {}", stream(tcp)),
            Source::Relp(tcp) => write!(f, "Relp {}", stream(tcp)),
            Source::Fifo { path, .. } => write!(f, "Fifo {}", path.display()),
            Source::Stdin { .. } => f.write_str("Stdin"),
            Source::Tail(tail) => write!(f, "Tail {}", tail.path),
            Source::Kernel(kernel) => write!(f, "Kernel {}", kernel.path.display()),
            Source::Journal(journal) => match (&journal.directory, &journal.namespace) {
                (Some(directory), _) => write!(f, "Journal {}", directory.display()),
                (None, Some(namespace)) => write!(f, "Journal of namespace {namespace}"),
                (None, None) => f.write_str("Journal"),
            },
            Source::Stats(stats) => write!(f, "Stats every {}", crate::Interval(stats.interval)),
            Source::Internal => f.write_str("the daemon's own messages"),
        }
    }
}
