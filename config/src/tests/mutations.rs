//! Every reader ends on every input, with no panic. `MUTATION_CASES` and `MUTATION_SEED` make a longer run.

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::{ROOT, project_files};
use crate::config_file::ConfigFile;
use crate::{Dialect, Error, Opener, Overrides, busybox};

const HANG_TIMEOUT: Duration = Duration::from_secs(120);
const PIECES: &str = r##"" ' \ % $ ( ) { } [ ] : ; , . & # ! * @ | ~ ? - + = / é r#" /* */ // 0 99999999999 -1 {{ %% :omprog:
    :omfile: ;T stop if then else not call {msg:1..} {sd[ %msg:1:2: \x \0 Some( None *.* mail. r" 0o"##;

/// The report of what is wrong with it, or else its plan. No file can be included.
fn outcome(dialect: Dialect, text: String) -> String {
    let (done, result) = mpsc::channel();
    let shown = text.chars().take(20_000).collect::<String>();
    std::thread::spawn(move || {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(text.as_bytes()).unwrap();
        let own = file.path().to_owned();
        let flags = busybox::Flags {
            config: Some(own.clone()),
            file: Some("/m".into()),
            level: 8,
            short_lines: false,
            ignore_timestamps: false,
            drop_repeats: false,
            rotate_size: crate::written::Size(0),
            rotate_count: 1,
            remotes: Vec::new(),
        };
        let opener =
            Opener::new(move |path| if path == own { Opener::open_any(path) } else { Err(io::Error::other("shut")) });
        let show = |read: Result<crate::Translation, Error>| {
            let plan = read.and_then(|config| config.plan_on(&ROOT, &Overrides::default()));
            plan.map_or_else(|error| format!("{}\n{error}", error.summary()), |plan| plan.to_string())
        };
        let mut shown = show(opener.translate(&ConfigFile::new("config".as_ref(), &text), Some(dialect)));
        if dialect == Dialect::Sysklogd {
            shown += &show(busybox::read_with(&opener, &flags));
        }
        done.send(shown).unwrap();
    });
    result.recv_timeout(HANG_TIMEOUT).unwrap_or_else(|error| panic!("{dialect}: {error} for:\n{shown}"))
}

fn samples() -> Vec<(Dialect, String)> {
    let files =
        [project_files("config/examples", "ron"), project_files("tests/compat/dialects/configs", "conf")].concat();
    files.into_iter().map(|(path, text)| (Dialect::of_path(&path), text)).collect()
}

#[test]
fn a_mutated_config_gets_a_plan_or_a_report() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (cases, seed) = (number("MUTATION_CASES", 300), number("MUTATION_SEED", 1));
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(seed.into()), failure_persistence: None, ..Config::default() };
    let piece =
        select(PIECES.split_whitespace().chain(["", "", "", "", " ", "\n", "\\\n", "\0", "\r"]).collect::<Vec<_>>());
    let edits = prop::collection::vec((any::<Index>(), 0..12usize, piece, any::<Option<Index>>()), 1..8);
    proptest!(Config { max_shrink_iters: 20, ..config }, |((dialect, sample) in select(samples()), edits in edits)| {
        let mut letters: Vec<char> = sample.chars().collect();
        for (at, length, piece, copied) in edits {
            let stretch = |start: Index| start.index(letters.len())..letters.len().min(start.index(letters.len()) + length);
            let copy = copied.filter(|_| piece.is_empty()).map_or(Vec::new(), |start| letters[stretch(start)].to_vec());
            letters.splice(stretch(at), piece.chars().chain(copy));
        }
        prop_assert!(!outcome(dialect, letters.into_iter().collect()).is_empty());
    });
    let soup =
        prop::collection::vec(select(PIECES.split_whitespace().chain([" ", " ", "\n"]).collect::<Vec<_>>()), 0..12);
    let frames = select(vec![
        (Dialect::Ron, "^"),
        (Dialect::Ron, "(model: ^)"),
        (Dialect::Ron, r####"(outputs: {"o": (to: Notify(), select: r###"^"###)})"####),
        (Dialect::Ron, r####"(outputs: {"o": (to: Notify(), format: Template(r###"^"###))})"####),
        (Dialect::Ron, r####"(outputs: {"o": (to: File(path: r###"/^"###))})"####),
        (Dialect::Rsyslog, "^"),
        (Dialect::Rsyslog, "*.* ^"),
        (Dialect::Rsyslog, "$template T,\"^\"\n*.* ?T;T"),
        (Dialect::Rsyslog, ":msg, regex, \"^\" stop"),
        (Dialect::Sysklogd, "^"),
        (Dialect::Sysklogd, "*.* ^"),
        (Dialect::SyslogNg, "^"),
        (Dialect::SyslogNg, "log { source { internal(); }; filter { message('^'); }; };"),
        (Dialect::SyslogNg, "log { source { internal(); }; destination { file('/^' template('$(^)')); }; };"),
    ]);
    let config = Config {
        cases: 3 * cases,
        rng_seed: RngSeed::Fixed(seed.into()),
        failure_persistence: None,
        ..Config::default()
    };
    proptest!(config, |((dialect, frame) in frames, pieces in soup)| {
        prop_assert!(!outcome(dialect, frame.replace('^', &pieces.concat())).is_empty());
    });
}

#[test]
fn a_list_of_words_that_stops_short_is_read_or_refused() {
    let prelude = "$ModLoad omprog\n$ActionOMProgBinary /bin/cat\n*.* ";
    assert!(outcome(Dialect::Rsyslog, format!("{prelude}:omprog:;RSYSLOG_FileFormat")).starts_with("Dialect"));
    for action in ["root,;T", "|;T", "@host: ;T"] {
        assert!(outcome(Dialect::Rsyslog, format!("{prelude}{action}")).starts_with("config:3:"), "{action}");
    }
}

#[test]
fn a_config_that_multiplies_its_work_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    (0..30).for_each(|name| std::fs::create_dir(directory.path().join(name.to_string())).unwrap());
    let glob = format!("{}/{}none", directory.path().display(), "*/../".repeat(12));
    let long = "x".repeat(1 << 20);
    for (dialect, text, fault) in [
        (Dialect::Rsyslog, format!("$IncludeConfig {glob}"), "more than 100000 names"),
        (Dialect::Sysklogd, format!("include {glob}"), "more than 100000 names"),
        (Dialect::Sysklogd, format!("!{long}\n{}", "*.* /a\n".repeat(50_000)), "unfold into more than"),
        (Dialect::Rsyslog, format!("$FileOwner {long}\n{}", "*.* /a\n".repeat(50_000)), "more than 2000000 parameters"),
        (Dialect::Rsyslog, "$InputTCPServerStreamDriverPermittedPeer a\n".repeat(50_000), "1024 permitted peers"),
        (Dialect::Rsyslog, "$Umask 0\n".repeat(50_000), "8192 settings"),
        (Dialect::Ron, format!("({}", "/* ".repeat(100_000)), "this comment never ends"),
        (Dialect::Ron, format!("(hostname: {}", "\"\\".repeat(100_000)), "config:1:"),
    ] {
        let report = outcome(dialect, text);
        assert!(report.contains(fault), "{fault}: {}", &report[..report.len().min(500)]);
    }
}
