//! A plan does without what the machine lacks, and grants nothing in its place.

use super::{FakeMachine, ROOT, process};
use crate::config_file::ConfigFile;
use crate::plan::{Destination, FileReaders, FileTarget, Ownership, Plan, Source};
use crate::{Dialect, Overrides};

/// Also checks that a strict check refuses it, and that both name the thing.
#[track_caller]
fn partial_on(machine: &FakeMachine, dialect: Dialect, text: &str) -> Plan {
    let config = crate::Opener::default().translate(&ConfigFile::new("config".as_ref(), text), Some(dialect)).unwrap();
    let refusal = config.plan_on(machine, &Overrides::default()).unwrap_err().summary();
    assert!(refusal.starts_with("config:") && refusal.contains("ghost"), "{refusal}");
    let (plan, missing) = config.plan_partly_on(machine, &Overrides::default()).unwrap();
    assert!(!missing.is_empty() && missing.iter().all(|it| plan.warnings.contains(&it.to_string())));
    assert!(plan.warnings[0].contains("ghost"), "{:?}", plan.warnings);
    plan
}

#[track_caller]
fn partial(text: &str) -> Plan {
    partial_on(&ROOT, Dialect::Ron, text)
}

fn file(plan: &Plan) -> &FileTarget {
    let Destination::File(file) = &plan.outputs[0].to else { panic!("no file") };
    file
}

fn socket(plan: &Plan) -> Ownership {
    let Source::Unix(socket) = &plan.inputs[0].source else { panic!("no socket") };
    socket.ownership
}

#[test]
fn a_missing_groups_rights_go_to_nobody() {
    for (mode, left) in [(0o640, 0o600), (0o644, 0o644), (0o664, 0o644), (0o606, 0o600)] {
        let plan = partial(&format!(r#"(outputs: {{"o": (to: File(path: "/o", group: "ghost", mode: {mode:#o}))}})"#));
        assert_eq!(file(&plan).ownership, Ownership { uid: None, gid: None, mode: left });
        assert!(plan.warnings[0].ends_with("for now no group has more rights than other users"), "{:?}", plan.warnings);
    }
    let plan = partial(r#"(inputs: {"i": Unix(path: "/s", owner: "ghost", group: "ghost", mode: 0o660)})"#);
    assert_eq!(socket(&plan), Ownership { uid: None, gid: None, mode: 0o600 });
    let legacy = "$FileGroup ghost\n$FileCreateMode 0640\n$DirGroup ghost\n$DirCreateMode 02750\n*.* /var/log/a";
    let plan = partial_on(&ROOT, Dialect::Rsyslog, legacy);
    assert_eq!((file(&plan).ownership.mode, file(&plan).folders.mode), (0o600, 0o700));
}

#[test]
fn a_file_keeps_the_readers_that_exist() {
    let plan = partial(r#"(outputs: {"o": (to: File(path: "/o", readable_by: Users(["ghost", "alice"])))})"#);
    assert_eq!(file(&plan).readers, FileReaders::Uids(vec![1001]));
}

#[test]
fn a_tenant_keeps_its_other_uids_and_never_gets_an_open_socket() {
    let plan = partial(r#"(tenants: {"t": (uids: ["ghost", "alice"], socket: "/s")})"#);
    assert_eq!((&plan.tenants[0].uids, socket(&plan).mode), (&vec![1001], 0o600));
    assert_eq!(socket(&partial(r#"(tenants: {"t": (group: "ghost", socket: "/s")})"#)).mode, 0o600);
    let plan = partial(
        r#"(tenants: {"t": (uids: ["ghost"], socket: "/s", file: "/f")}, outputs: {
            "own": (from: ["tenant-t"], to: Notify()), "shared": (from: ["tenant-t", "ringlogd"], to: Notify())})"#,
    );
    assert_eq!((plan.tenants.len(), plan.inputs.len(), plan.outputs.len()), (0, 1, 1));
    assert_eq!(plan.outputs[0].rule.from, Some(vec!["ringlogd".to_owned()]));
}

#[test]
fn pools_whose_users_are_missing_share_a_uid_with_nobody() {
    let machine = FakeMachine { is_root: true, missing: &["ghost", "ghost2", "ghost3"] };
    let config = r#"(user: "ghost", inputs: {"i": Stdin(pool: "p")}, pools: (readers: {"p": (user: "ghost2")}),
        outputs: {"o": (to: Program(command: ["x"], user: "ghost3"))})"#;
    let plan = partial_on(&machine, Dialect::Ron, config);
    let Destination::Program(program) = &plan.outputs[0].to else { panic!("no program") };
    let users = [&plan.settings.user, &process(&plan, "reader.p.0").user, &program.user].map(|it| it.clone().unwrap());
    assert_eq!(users.each_ref().map(|user| user.stands_in_for().unwrap()), machine.missing);
    assert!(users.iter().all(|user| user.uid % 2 == 1 && users.iter().filter(|it| it.uid == user.uid).count() == 1));
}

#[test]
fn an_input_does_without_its_zone_and_the_daemon_without_its_preloaded_names() {
    assert_eq!(partial(r#"(inputs: {"i": Stdin(timezone: "Mars/ghost")})"#).inputs[0].parse.timezone, None);
    assert_eq!(partial(r#"(names: (preload: "/no/ghost"))"#).settings.names.preloaded, []);
}
