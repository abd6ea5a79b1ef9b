//! What is filled in: accounts, paths, formats and parse settings.

use std::path::Path;

use ringlog_syslog::Format;

use super::{FakeMachine, ROOT, compile_on, plan, process};
use crate::plan::{Destination, INTERNAL_INPUT, Plan, Rate, Source};
use crate::{Overrides, builtin};

const WITH_HANDLER: &str = r#"(outputs: {"db": (to: Program(command: ["cat"]))})"#;

fn children_and_handlers(plan: &Plan) -> [Option<&str>; 2] {
    let Destination::Program(program) = &plan.outputs[0].to else { panic!("{plan}") };
    [&plan.settings.user, &program.user].map(|user| user.as_ref().map(|user| user.name.as_str()))
}

#[test]
fn handlers_run_as_another_user_than_the_children() {
    assert_eq!(children_and_handlers(&plan(WITH_HANDLER)), [Some("ringlogd"), Some("nobody")]);
    let fallback = FakeMachine { is_root: true, missing: &["ringlogd"] }.load(WITH_HANDLER).unwrap();
    assert_eq!(children_and_handlers(&fallback), [Some("nobody"), Some("daemon")]);
    assert!(fallback.warnings[0].contains("children run as nobody"));
}

#[test]
fn without_root_nobody_changes_user() {
    let config = r#"(user: "ghost", pools: (workers: {"local": (user: "alice")}),
        outputs: {"db": (to: Program(command: ["cat"], user: "alice"))})"#;
    let plan = FakeMachine { is_root: false, ..ROOT }.load(config).unwrap();
    assert_eq!(children_and_handlers(&plan), [None, None]);
    assert!(plan.processes.iter().all(|process| process.user.is_none()));
}

#[test]
fn a_pool_can_have_its_own_user() {
    let plan = plan(r#"(pools: (workers: {"local": (user: "alice")}), inputs: {"in": Stdin()})"#);
    assert_eq!(process(&plan, "worker.local.0").user.as_ref().unwrap().uid, 1001);
    assert_eq!(process(&plan, "reader.local.0").user.as_ref().unwrap().uid, 900);
}

#[test]
fn overrides_win_and_socket_moves_only_dev_log() {
    let overrides = Overrides { run_dir: Some("/r".into()), socket: Some("/moved".into()), ..Overrides::default() };
    let system = compile_on(&ROOT, &builtin::system(), &overrides).unwrap();
    assert_eq!(system.inputs[0].source.to_string(), "Unix /moved");
    let standalone = compile_on(&ROOT, &builtin::standalone(Path::new("/{d}")), &overrides).unwrap();
    let sources: Vec<String> = standalone.inputs.iter().map(|input| input.source.to_string()).collect();
    assert_eq!(sources[..3], ["Unix /{d}/log.sock", "Udp 127.0.0.1:5514", "Tcp 127.0.0.1:5514"]);
    assert_eq!(
        [standalone.settings.run_dir, standalone.settings.state_dir],
        [Path::new("/r"), Path::new("/{d}/state")]
    );
    let Destination::File(file) = &standalone.outputs[0].to else { panic!() };
    assert_eq!(file.path.fixed(), Some(Path::new("/{d}/messages")));
}

#[test]
fn the_system_config_opens_no_network_port() {
    let plan = compile_on(&ROOT, &builtin::system(), &Overrides::default()).unwrap();
    assert!(
        plan.inputs.iter().all(|input| matches!(input.source, Source::Unix(_) | Source::Kernel(_) | Source::Internal))
    );
    assert!(plan.outputs.iter().all(|output| matches!(output.to, Destination::File(_) | Destination::Notify { .. })));
}

#[test]
fn relative_paths_start_at_the_current_directory() {
    let plan = plan(
        r#"(state_dir: "./state", inputs: {"t": Tail(path: "in/*.log")},
            outputs: {"o": (to: File(path: "{app}/o"))})"#,
    );
    let here = std::env::current_dir().unwrap();
    assert_eq!(plan.settings.state_dir, here.join("state"));
    let (Source::Tail(tail), Destination::File(file)) = (&plan.inputs[0].source, &plan.outputs[0].to) else { panic!() };
    assert!(glob::Pattern::new(&tail.path).unwrap().matches_path(&here.join("in/a.log")));
    assert_eq!(file.path.base_dir(), here);
}

#[test]
fn each_kind_of_input_has_its_own_parse_and_rate_defaults() {
    let plan = plan(
        r#"(inputs: {"unix": Unix(path: "/u"), "free": Unix(path: "/v", rate: (per_second: 0)), "udp": Udp(listen: "[::]:1"),
            "fifo": Fifo(path: "/f"), "tail": Tail(path: "/t")})"#,
    );
    let limited = Some(Rate { per_second: 2000, burst: 50_000 });
    for (name, local, keeps_host, tag, rate) in [
        ("unix", true, false, None, limited),
        ("free", true, false, None, None),
        ("udp", false, false, None, None),
        ("fifo", true, true, None, None),
        ("tail", true, true, Some("tail"), None),
        (INTERNAL_INPUT, true, false, None, None),
    ] {
        let input = plan.input(name).unwrap();
        let found = (input.parse.local, input.parse.keep_hostname, input.parse.tag.as_deref(), input.admission.rate);
        assert_eq!(found, (local, keeps_host, tag, rate), "{name}");
        assert_eq!(input.parse.unparsed, name == "tail");
    }
    assert_eq!(plan.settings.hostname, "web1");
}

#[test]
fn each_destination_has_its_own_default_format_and_port() {
    for (to, shown, format) in [
        (r#"File(path: "/f")"#, "File /f", Format::Rfc3339),
        (r#"Udp(address: "h")"#, "Udp h:514", Format::Rfc5424),
        (r#"Tcp(address: "[2001:db8::1]", tls: ())"#, "Tcp [2001:db8::1]:6514 with TLS", Format::Rfc5424),
        (r#"Relp(addresses: ["h", "i:1"])"#, "Relp h:2514, i:1", Format::Rfc5424),
        ("Notify()", "Notify everyone", Format::Traditional),
        (r#"Kafka(brokers: ["k"], topic: "t")"#, "Kafka k:9092, topic t", Format::Json),
    ] {
        let output = plan(&format!(r#"(outputs: {{"o": (to: {to})}})"#)).outputs.remove(0);
        assert_eq!((output.to.to_string().as_str(), output.format), (shown, Some(format)));
    }
}

#[test]
fn a_stop_reaches_only_later_outputs_that_share_an_input() {
    let plan = plan(
        r#"(inputs: {"a": Unix(path: "/a"), "b": Unix(path: "/b")}, outputs: {
            "before": (to: File(path: "/1")), "stops": (from: ["a"], filters: [(then: Stop)], to: File(path: "/2")),
            "apart": (from: ["b"], to: File(path: "/3")), "after": (to: File(path: "/4")),
        })"#,
    );
    assert_eq!(plan.outputs.iter().map(|output| output.stopped_by.len()).collect::<Vec<_>>(), [0, 0, 0, 1]);
}

#[test]
fn a_loop_is_allowed_where_from_or_select_breaks_it_and_warned_of_where_a_filter_may() {
    let with = |keys| {
        plan(&format!(
            r#"(inputs: {{"t": Tail(path: "/l/*.log", facility: "local3")}},
                outputs: {{"o": (to: File(path: "/l/o.log"), {keys}), "deeper": (to: File(path: "/l/d/o.log"))}})"#
        ))
    };
    assert!(with(r#"from: ["ringlogd"]"#).warnings.is_empty());
    assert!(with(r#"select: "mail.*""#).warnings.is_empty());
    assert!(with(r#"when: Equals(App, "x")"#).warnings[0].contains("unless a filter drops it"));
}

#[test]
fn names_are_preloaded_from_a_hosts_file() {
    let hosts = tempfile::NamedTempFile::new().unwrap();
    let config = format!("(names: (preload: {:?}))", hosts.path());
    std::fs::write(&hosts, "\u{feff}# comment\r\n\r\n192.0.2.1\tone alias # more\r\nfe80::1%lo0 two").unwrap();
    let expected = [("192.0.2.1", "one"), ("fe80::1", "two")].map(|(ip, name)| (ip.parse().unwrap(), name.to_owned()));
    assert_eq!(plan(&config).settings.names.preloaded, expected);
    std::fs::write(&hosts, "192.0.2.1 one\ntwo 192.0.2.2\n").unwrap();
    assert!(super::refusal(&config).contains("line 2 is not an address and a name"));
}
