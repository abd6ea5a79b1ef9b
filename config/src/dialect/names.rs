//! Names for inputs and outputs that a dialect leaves unnamed.
//!
//! Spools and read positions are found by name, so a name is made from the thing itself and never from its place in
//! the config. A change to this file orphans the spools of every host that upgrades.

use crate::written::{Destination, Input, Relay};

/// Leaves room in a name for two checksums and a count.
const MAX_STEM_BYTES: usize = 40;

pub(super) fn of_input(input: &Input) -> String {
    spell(&match input {
        Input::Unix(unix) if unix.path.as_os_str() == "/dev/log" => "local".to_owned(),
        Input::Unix(unix) => format!("unix{}", unix.path.display()),
        Input::UnixStream(unix) => format!("stream{}", unix.path.display()),
        Input::Udp(udp) => endpoint("udp", &udp.listen),
        Input::Tcp(tcp) => endpoint("tcp", &tcp.listen),
        Input::Relp(relp) => endpoint("relp", &relp.listen),
        Input::Fifo(fifo) => format!("fifo{}", fifo.path.display()),
        Input::Tail(tail) => format!("tail{}", tail.path),
        Input::Stdin(_) => "stdin".to_owned(),
        Input::Stats(_) => "stats".to_owned(),
        Input::Kernel(_) => "kernel".to_owned(),
        Input::Journal(journal) => {
            journal.namespace.as_ref().map_or("journal".to_owned(), |it| format!("journal-{it}"))
        }
    })
}

macro_rules! define_names {
    ($($variant:ident($module:ident::$target:ident),)*) => {
        pub(super) fn of_destination(to: &Destination) -> String {
            use Destination::*;
            let relay =
                |kind, to: &Relay| endpoint(kind, to.address.iter().chain(&to.addresses).next().map_or("", |a| a));
            let text = match to {
                File(file) => file.path.strip_prefix("/var/log/").map_or(format!("file{}", file.path), str::to_owned),
                Udp(udp) => relay("udp", udp),
                Tcp(tcp) => relay("tcp", tcp),
                Relp(relp) => relay("relp", relp),
                Unix(unix) => format!("unix{}", unix.path.display()),
                UnixStream(unix) => format!("stream{}", unix.path.display()),
                Fifo(fifo) => format!("fifo{}", fifo.path.display()),
                Tty(tty) => format!("tty{}", tty.path.display()),
                Notify(to) => to.users.as_ref().map_or("everyone".into(), |users| format!("users/{}", users.join("/"))),
                Program(program) => format!("program{}", program.command.join(" ")),
                $($variant(written) => <ringlog_plan::$target as ringlog_plan::Target>::stable_name(written),)*
            };
            place_in_store(to).map_or_else(|| spell(&text), |place| with_checksum(&stem(&text), &place))
        }
    };
}

ringlog_plan::with_destinations!(define_names);

/// What tells an output from others to the same server. It may hold a token, so only its checksum is shown.
pub(super) fn place_in_store(to: &Destination) -> Option<String> {
    let (keys, index) = match to {
        Destination::Elasticsearch(store) => (store.store_keys(), &*store.index),
        Destination::Http(store) => (store.store_keys(), ""),
        _ => return None,
    };
    Some(format!("{} {index}", keys.url.iter().chain(&keys.urls).next()?))
}

/// The config's own name for an action, unchanged where it can be.
pub(super) fn of_label(label: &str) -> String {
    let is_plain = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-');
    if is_plain && (1..=MAX_STEM_BYTES).contains(&label.len()) { label.to_owned() } else { spell(label) }
}

pub(super) fn with_checksum(stem: &str, text: &str) -> String {
    format!("{stem}-{:06x}", crc32fast::hash(text.as_bytes()) >> 8)
}

fn endpoint(kind: &str, address: &str) -> String {
    match address.rsplit_once(':') {
        Some(("0.0.0.0", port)) => format!("{kind}/{port}"),
        Some(("[::]", port)) => format!("{kind}6/{port}"),
        Some((host, port)) => format!("{kind}/{host}/{port}"),
        None => format!("{kind}/{address}"),
    }
}

/// Writes `/` as `_` and `.` as `-`. Where that is not enough to tell two texts apart, a checksum does.
fn spell(text: &str) -> String {
    let stem = stem(text);
    let is_exact = !stem.is_empty() && stem.replace('_', "/").replace('-', ".") == text;
    if is_exact { stem } else { with_checksum(&stem, text) }
}

fn stem(text: &str) -> String {
    let letters = text.chars().filter_map(|letter| match letter {
        '/' | '_' | ' ' => Some('_'),
        '.' | '-' | ':' => Some('-'),
        _ => letter.is_ascii_alphanumeric().then_some(letter),
    });
    letters.take(MAX_STEM_BYTES).collect()
}
