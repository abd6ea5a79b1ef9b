//! Every config that the project shows is one that loads.

use std::path::Path;

use jiff::tz::TimeZone;
use ringlog_syslog::{Credentials, Envelope, FilterChain, Message, Parser};

use super::{ROOT, compile_on, load_on, parse_ron, project_files};
use crate::config_file::ConfigFile;
use crate::{Overrides, builtin};

/// Where a part of a config may belong. `@` stands for the part.
const SURROUNDINGS: [&str; 8] = [
    "(@\n)",
    "(inputs: {@\n})",
    "(outputs: {@\n})",
    "(tenants: {@\n})",
    "(outputs: {\"o\": (@\n)})",
    "(outputs: {\"o\": (to: Notify(), @\n)})",
    "(outputs: {\"o\": (to: Notify(), when: @\n)})",
    "(inputs: {\"i\": Tcp(listen: \"\", @\n)})",
];

#[test]
fn every_example_loads_without_a_warning() {
    let examples = [project_files("config", "ron"), project_files("config/examples", "ron")].concat();
    assert!(examples.len() >= 5);
    for (path, text) in examples {
        let plan = load_on(&ROOT, &ConfigFile::new(&path, &text), &Overrides::default());
        assert_eq!(plan.unwrap_or_else(|error| panic!("{error}")).warnings, [""; 0], "{}", path.display());
    }
}

#[test]
fn every_example_proves_auth_lines_and_limits_bytes_on_every_local_socket() {
    for (path, text) in [project_files("config", "ron"), project_files("config/examples", "ron")].concat() {
        let plan = load_on(&ROOT, &ConfigFile::new(&path, &text), &Overrides::default()).unwrap();
        let mut sockets = plan.inputs.iter().filter(|input| input.source.has_credentials());
        assert!(sockets.all(|input| input.admission.proof.is_some()), "{}", path.display());
        assert!(plan.input("local").unwrap().admission.byte_rate.is_some(), "{}", path.display());
        assert!(plan.tenants.iter().all(|tenant| tenant.byte_rate.is_some()), "{}", path.display());
    }
}

#[test]
fn the_system_config_marks_an_unproven_line_and_leaves_it_in_the_auth_log() {
    let plan = compile_on(&ROOT, &builtin::system(), &Overrides::default()).unwrap();
    let input = plan.input("local").unwrap();
    let mut parser = Parser::new(&input.parse, "web1", TimeZone::UTC).unwrap();
    let mut filters = FilterChain::new(&input.filters);
    for (uid, proven, text) in [(0, false, "Failed"), (33, false, "[uid 33] Failed"), (1000, true, "Failed")] {
        let envelope = Envelope { sender: Some(Credentials { pid: 1, uid, gid: uid }), proven, ..Envelope::default() };
        let message = Message { bytes: b"<86>su[1]: Failed", truncated: false };
        let (_, record) = filters.apply(parser.parse(&envelope, message, None));
        let outputs = plan.outputs.iter().filter(|output| output.rule.select.matches(record.priority()));
        assert_eq!(outputs.map(|output| output.name.as_str()).collect::<Vec<_>>(), ["auth"], "uid {uid}");
        assert_eq!(record.msg(), text.as_bytes());
    }
}

#[test]
fn every_ron_block_in_the_manual_loads() {
    let mut blocks = 0;
    for (path, page) in [project_files(".", "md"), project_files("docs", "md")].concat() {
        for block in page.split("```ron\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            check_block(&path, block);
            blocks += 1;
        }
    }
    assert!(blocks > 0);
}

/// A block that starts with `(` is a whole config. Any other must read as a part of one.
fn check_block(page: &Path, block: &str) {
    let first_line = block.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("//"));
    if first_line.is_some_and(|line| line.starts_with('(')) {
        load_on(&ROOT, &ConfigFile::new(page, block), &Overrides::default()).unwrap_or_else(|error| panic!("{error}"));
        return;
    }
    let attempts = SURROUNDINGS.map(|around| parse_ron(&ConfigFile::new(page, &around.replace('@', block))));
    assert!(attempts.iter().any(Result::is_ok), "this fits nowhere in a config:\n{block}\n{attempts:#?}");
}
