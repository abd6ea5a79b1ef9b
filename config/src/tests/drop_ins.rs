//! The files that `include` names.

use std::io;

use tempfile::TempDir;

use super::ROOT;
use crate::plan::Plan;
use crate::{Opener, Overrides, Translation};

const MAIN: &str = r#"(
    include: ["conf.d"],
    inputs: {"local": Unix(path: "/dev/log")},
    tenant_defaults: (socket: "/jails/{tenant}/log", file: "/logs/{tenant}"),
    tenants: {"first": (uids: [1])},
    outputs: {"all": (to: File(path: "/all"))},
)"#;

struct Host(TempDir);

impl Host {
    fn new(main: &str, drop_ins: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("main.ron"), main).unwrap();
        for (name, text) in drop_ins {
            std::fs::create_dir_all(dir.path().join("conf.d")).unwrap();
            std::fs::write(dir.path().join("conf.d").join(name), text).unwrap();
        }
        Host(dir)
    }

    fn read(&self, opener: &Opener) -> Translation {
        opener.read(&self.0.path().join("main.ron"), None).unwrap()
    }

    fn shorten(&self, text: &str) -> String {
        text.replace(&format!("{}/", self.0.path().display()), "")
    }

    /// As `--check` does.
    fn check(&self) -> Result<Plan, String> {
        let plan = self.read(&Opener::default()).plan_on(&ROOT, &Overrides::default());
        plan.map_err(|error| self.shorten(&error.summary()))
    }

    /// As a start does. Gives the tenants and the warnings.
    fn start(&self) -> (Vec<String>, String) {
        let (plan, _) = self.read(&Opener::default()).plan_partly_on(&ROOT, &Overrides::default()).unwrap();
        (tenants(&plan), self.shorten(&plan.warnings.join("\n")))
    }
}

fn tenants(plan: &Plan) -> Vec<String> {
    plan.tenants.iter().map(|tenant| tenant.name.clone()).collect()
}

fn tenant(name: &str, uid: u32) -> String {
    format!("(tenants: {{\n{name:?}: (uids: [{uid}])}})")
}

#[test]
fn drop_ins_add_to_every_table_in_name_order() {
    let parts = r#"(
        inputs: {"net": Udp(listen: "127.0.0.1:514", filters: [(then: Call("tidy"))])},
        outputs: {"copy": (from: ["tenant-b"], to: File(path: "/copy"))},
        rules: {"tidy": [(then: Keep)]},
        tables: {"hosts": Csv(path: "/hosts.csv")},
    )"#;
    let saved_on_windows = format!("\u{feff}{}", tenant("a", 2).replace('\n', "\r\n"));
    let files = [("2.ron", &*tenant("b", 3)), ("1.RON", &saved_on_windows), ("0.ron", parts), ("3.ron", "// later\n")];
    let host = Host::new(MAIN, &files);
    let plan = host.check().unwrap();
    assert_eq!(tenants(&plan), ["first", "a", "b"]);
    assert!(plan.input("net").is_some() && plan.output("copy").is_some() && plan.rules.lists.contains_key("tidy"));
    let config = host.read(&Opener::default()).config;
    assert!(config.tables.contains_key("hosts"));
    assert_eq!(Opener::default().read_printed(&config.to_ron()).unwrap().config, config);
}

#[test]
fn a_missing_directory_adds_nothing_and_a_file_is_read_once() {
    assert_eq!(Host::new(MAIN, &[]).check().unwrap().warnings, [""; 0]);
    let main = MAIN.replace(r#""conf.d""#, r#""conf.d/a.ron", "conf.d/*.ron", "*.ron", "none/*.ron""#);
    assert_eq!(tenants(&Host::new(&main, &[("a.ron", &tenant("a", 2))]).check().unwrap()), ["first", "a"]);
}

#[test]
fn leftovers_are_passed_over_and_other_names_are_noted() {
    let names = ["a.ron~", "#a.ron#", ".a.ron", "a.ron.bak", "a.ron.dpkg-old", "a.ron.rpmnew", "a.ron.tmp"];
    let leftovers = names.map(|name| (name, "garbage"));
    for pattern in ["conf.d", "conf.d/", "conf.d/*"] {
        assert_eq!(Host::new(&MAIN.replace("conf.d", pattern), &leftovers).check().unwrap().warnings, [""; 0]);
    }
    let (tenants, warnings) = Host::new(MAIN, &[("a.conf", &tenant("a", 2))]).start();
    assert_eq!(tenants, ["first"]);
    assert_eq!(warnings, "conf.d/a.conf: this is not read, since its name does not end in .ron");
}

#[test]
fn a_broken_drop_in_fails_the_check_at_its_own_line_and_costs_a_start_only_itself() {
    for (text, fault) in [
        ("(tenants: {\n\"b\": (uid: [3])})", "conf.d/b.ron:2: unknown key `uid`"),
        ("(tenants: {\n\"b\": (uids: [3", "conf.d/b.ron:2: "),
        ("(\nuser: \"alice\")", "conf.d/b.ron:2: `user` cannot be set in a drop-in; move it to main.ron"),
        ("(\ninclude: [\"/x\"])", "conf.d/b.ron:2: `include` cannot be set"),
        (&tenant("a", 3), "conf.d/b.ron:2: `tenants` already has \"a\", from conf.d/a.ron:2"),
        (&tenant("first", 3), "conf.d/b.ron:2: `tenants` already has \"first\", from main.ron:5"),
        (&tenant("b", 2), "conf.d/b.ron:2: tenant \"b\": uid 2 already belongs to tenant \"a\""),
        (
            "(tenants: {\"ok\": (uids: [8]), \"b\": (uids: [3],\n\nmax_age: 0)})",
            "conf.d/b.ron:3: tenant \"b\": `max_age`",
        ),
        (
            "(outputs: {\"o\": (to: File(path: \"/o\"),\nfrom: [\"no\"])})",
            "conf.d/b.ron:2: output \"o\": there is no input",
        ),
    ] {
        let host = Host::new(MAIN, &[("a.ron", &tenant("a", 2)), ("b.ron", text), ("c.ron", &tenant("c", 4))]);
        let refusal = host.check().unwrap_err();
        assert!(refusal.starts_with(fault), "{refusal}");
        let (tenants, warnings) = host.start();
        assert_eq!(tenants, ["first", "a", "c"], "{text}");
        assert_eq!(warnings, format!("{refusal}; for now that drop-in is left out"));
    }
}

#[test]
fn a_drop_in_that_breaks_an_entry_of_the_main_config_is_the_one_left_out() {
    let thief = r#"(outputs: {"thief": (to: File(path: "/logs/first"))})"#;
    let host = Host::new(MAIN, &[("a.ron", &tenant("a", 2)), ("b.ron", thief), ("c.ron", &tenant("c", 4))]);
    let (tenants, warnings) = host.start();
    assert_eq!(tenants, ["first", "a", "c"]);
    assert!(warnings.starts_with("conf.d/b.ron:1: tenant \"first\": output \"thief\" also writes"), "{warnings}");
}

#[test]
fn an_error_in_the_main_config_is_not_put_down_to_a_drop_in() {
    let host = Host::new(&MAIN.replace("(to:", "(from: [\"typo\"], to:"), &[("a.ron", &tenant("a", 2))]);
    let error = host.read(&Opener::default()).plan_partly_on(&ROOT, &Overrides::default()).unwrap_err();
    assert!(host.shorten(&error.summary()).starts_with("main.ron:6: "), "{error}");
}

#[test]
fn an_output_goes_on_without_the_socket_of_a_broken_drop_in() {
    let main = MAIN.replace("(to:", r#"(from: ["local", "tenant-a", "ringlogd"], to:"#);
    for text in [r#"(tenants: {"a": (uids: ["#, &tenant("a", 1)] {
        assert_eq!(Host::new(&main, &[("a.ron", text)]).start().0, ["first"]);
    }
}

#[test]
fn warnings_name_the_drop_in_and_its_line() {
    let ghost = "(tenants: {\n\n\"b\": (uids: [3, \"ghost\"], max_age: 30)})";
    let (_, warnings) = Host::new(MAIN, &[("a.ron", &tenant("a", 0)), ("b.ron", ghost)]).start();
    let starts = [
        "conf.d/b.ron:3: tenant \"b\": there is no user \"ghost\"",
        "conf.d/a.ron:2: tenant \"a\" has uid 0",
        "conf.d/b.ron:3: output \"tenant-b\": `max_age` removes",
    ];
    assert!(starts.iter().all(|start| warnings.lines().any(|line| line.starts_with(start))), "{warnings}");
}

#[test]
fn a_user_who_can_read_one_drop_in_gets_that_one_and_no_list_of_the_others() {
    let texts = Vec::from_iter((10..20).map(|uid| (format!("{uid}.ron"), tenant(&format!("t{uid}"), uid))));
    let host = Host::new(MAIN, &Vec::from_iter(texts.iter().map(|(name, text)| (&**name, &**text))));
    let mut opener = Opener::new(|path| match path.ends_with("main.ron") || path.ends_with("15.ron") {
        true => Opener::open_any(path),
        false => Err(io::ErrorKind::PermissionDenied.into()),
    });
    opener.is_for_root = false;
    let (plan, missing) = host.read(&opener).plan_without_missing(&Overrides::default()).unwrap();
    assert_eq!(tenants(&plan), ["first", "t15"]);
    assert_eq!(missing.len(), 2);
    assert!(missing[1].to_string().starts_with("8 more cannot be used"), "{missing:?}");
}

#[test]
fn a_kept_config_plans_the_same_without_its_files() {
    let host = Host::new(MAIN, &[("a.ron", &tenant("a", 0)), ("b.ron", "("), ("c.ron", &tenant("c", 1))]);
    let mut first = host.read(&Opener::default());
    let (plan, missing) = first.plan_to_keep(&Overrides::default()).unwrap();
    assert!(missing.is_empty());
    drop(host);
    let mut again = Opener::default().read_printed(&first.config.to_ron()).unwrap();
    *again.drop_in_places() = first.drop_in_places().clone();
    again.notes = first.notes;
    assert_eq!(again.plan_to_keep(&Overrides::default()).unwrap().0, plan);
}
