//! Likely mistakes get a warning, and what only looks like one gets none.

use ringlog_syslog::{Condition, Field};

use super::{load_on, plan, refusal};
use crate::Overrides;
use crate::config_file::ConfigFile;
use crate::machine::ThisMachine;

const INPUT: &str = r#"Udp(listen: "127.0.0.1:514")"#;

fn config(input: &str, output: &str) -> String {
    format!(r#"(inputs: {{"in": {input}}}, outputs: {{"first": (to: File(path: "/l/first")), "out": ({output})}})"#)
}

#[test]
fn likely_mistakes_in_an_output_get_one_warning_each() {
    let rows = r##"
        to: File(path: "/l/o", rotate: (every: Day, max_age: 30)) => write "30d"
        to: File(path: "/l/o", rotate: (size: "1MiB", max_age: "30d", compress: true)) =>
        to: File(path: "/l/o", rotate: (keep: 4)) => neither `size` nor `every`
        to: Notify(), when: Equals(Uid, "alice") => `id -u NAME`
        to: Notify(), when: OneOf(Uid, ["", "0", "1001"]) =>
        to: Notify(), when: Prefix(Gid, "www") => which never holds it
        to: Notify(), when: Equals(SeverityCode, "8") => from 0 to 7
        to: Notify(), when: Equals(Local, "yes") => use one of true, false
        to: Notify(), when: Equals(Tenant, "alice") => has no tenants
        to: Notify(), when: Equals(PriText, "mail.eror") => `mail.err`
        to: Notify(), when: Equals(Peer, "10.0.0.0/8") => write InRange(Peer, "10.0.0.0/8")
        to: Notify(), when: Equals(Peer, "2001:db8:0::1") => write "2001:db8::1"
        to: Notify(), when: Equals(Peer, "router") => FromHost has
        to: Notify(), when: Between(Severity, 0, 3) => with a number
        to: Notify(), when: InRange(Uid, "10.0.0.0/8") => with an address
        to: Notify(), filters: [(then: Set(Host, "{peer}"))] => {peer} in "{peer}" is used as it stands
        to: Notify(), filters: [(then: Rewrite(Msg, "^", "{host}: "))] => used as it stands
        to: Notify(), filters: [(then: Rewrite(Msg, "(?<host>a)", "${host} {json: 1}"))] =>
        to: Program(command: ["/bin/tee", "/l/{host}"]) => used as it stands
        to: Fifo(path: "/l/{app}") => used as it stands
        to: File(path: "/l/{date}", rotate: (max_age: "30d")) => add `every: Day`
        to: File(path: "/l/{date}", rotate: (every: Day, keep: 7)) => use `max_age`
        to: File(path: "/l/{date}", rotate: (every: Day, compress: true, max_age: "30d")) =>
        to: File(path: "-/l/o") => starts at the current directory
        to: File(path: "~/o") => starts at the current directory
        to: File(path: "/l/%HOSTNAME%.log") => %HOSTNAME% is written as it stands
        to: File(path: "/l/o"), format: Template("%msg:2:$%") => in braces
        to: File(path: "/l/o"), format: Template("5% of {msg} is 1%") =>
        to: File(path: "/l/first", mode: 0o600) => whichever creates it
        to: File(path: "/l/o"), when: Not(Equals(Input, "nope")) => use one of in, ringlogd
        to: File(path: "/l/o"), when: OneOf(Severity, ["warn", "eror"]) => "eror", which it never is
        to: File(path: "/l/o"), when: Contains(SpacedMsg, "#011") => control character itself"##;
    for (output, wanted) in rows.trim().lines().map(|row| row.split_once(" =>").unwrap()) {
        let warnings = plan(&config(INPUT, output)).warnings;
        assert_eq!(warnings.len(), usize::from(!wanted.is_empty()), "{output}: {warnings:?}");
        assert!(warnings.concat().contains(wanted.trim()), "{output}: {warnings:?}");
    }
}

#[test]
fn a_config_that_can_log_nothing_gets_a_warning() {
    let warnings = plan("()").warnings.concat();
    assert!(warnings.contains("no inputs") && warnings.contains("no outputs"), "{warnings}");
    assert!(plan(&config(r#"Udp(listen: "127.0.0.1:0")"#, "to: Notify()")).warnings[0].contains("port 0"));
}

#[test]
fn a_directory_in_a_files_place_or_a_file_in_a_directorys_gets_a_warning() {
    let scratch = tempfile::tempdir().unwrap();
    let directory = scratch.path().canonicalize().unwrap().display().to_string();
    std::fs::write(format!("{directory}/plain"), "").unwrap();
    let warnings = |input: &str, path: &str| {
        let text = config(input, &format!(r#"to: File(path: "{directory}{path}")"#));
        let source = ConfigFile::new("a.ron".as_ref(), &text);
        load_on(&ThisMachine::default(), &source, &Overrides::default()).unwrap().warnings.concat()
    };
    assert!(warnings(INPUT, "").contains("is a directory"));
    assert!(warnings(INPUT, "/plain/{host}").contains("plain is not a directory"));
    assert!(warnings(&format!("Tail(path: {directory:?})"), "/new/o").contains("for the files in it"));
    assert!(["/plain", "/new/o", "/{host}"].iter().all(|path| !warnings(INPUT, path).contains("directory")));
}

#[test]
fn a_condition_takes_the_aliases_of_severities_and_facilities() {
    let when = r#"Any([Equals(Severity, "ERROR"), Equals(Facility, "kernel"), Equals(PriText, "security.warn")])"#;
    let plan = plan(&config(INPUT, &format!("to: Notify(), when: {when}")));
    for (field, name) in [(Field::Severity, "err"), (Field::Facility, "kern"), (Field::PriText, "auth.warning")] {
        assert!(plan.tests().any(|test| *test == Condition::Equals(field.clone(), name.to_owned())), "{name}");
    }
}

#[test]
fn common_slips_get_the_spelling_that_works() {
    for (output, hint) in [
        (r#"to: File(path: "/o", rotate: (size: 10MB))"#, r#"write "10MB""#),
        (r#"to: File(path: "/o", rotate: (max_age: 7d))"#, r#"write "7d""#),
        (r#"to: File(path: "/o"), format: "json""#, "write Json"),
        (r#"to: File("messages")"#, "each has a key"),
        (r#"to: File(path: "/o", format: Json)"#, "after the destination's closing bracket"),
    ] {
        let refusal = refusal(&config(INPUT, output));
        assert!(refusal.contains(hint), "{refusal}");
    }
}
