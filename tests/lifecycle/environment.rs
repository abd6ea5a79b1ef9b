//! Values from the environment, through checks, reloads and upgrades.

use crate::harness::{Daemon, RINGLOGD, Sender, run};

const CONFIG: &str = r#"(
    inputs: {"in": Tcp(listen: Env("127.0.0.1:${TEST_PORT}"))},
    outputs: {"out": (from: ["in"], to: File(path: Env("$DIR/${TEST_NAME:-out}")), format: Env("${TEST_FORMAT:-Raw}"))},
)"#;

fn prepare() -> Daemon {
    let mut daemon = Daemon::prepare(CONFIG);
    let variables = [("TEST_PORT", daemon.port("in").to_string()), ("TEST_FORMAT", "Json".into())];
    daemon.environment = variables.map(|(name, value)| (name.to_owned(), value.into())).into();
    daemon
}

#[test]
fn reload_and_upgrade_use_the_environment_of_the_start() {
    let mut daemon = prepare();
    daemon.install(RINGLOGD);
    daemon.launch();
    let mut sender = Sender::tcp(daemon.port("in"));
    for (round, command) in ["reload", "upgrade", "reload"].into_iter().enumerate() {
        run(daemon.ctl_command().arg(command).env("TEST_NAME", "other")).success();
        sender.send_raw(format!("<14>app: {round}\n"));
        assert_eq!(daemon.wait_for_json("out", round + 1)[round]["msg"], round.to_string());
    }
    daemon.set_config(&CONFIG.replace("TEST_NAME:-out", "TEST_NAME"));
    let refused = run(daemon.ctl_command().arg("reload").env("TEST_NAME", "other"));
    assert!(refused.code == 1 && refused.stderr.contains("TEST_NAME is not set"), "{refused:?}");
    sender.send_raw("<14>app: still\n");
    daemon.wait_for_text("out", "still");
}

#[test]
fn check_start_and_ringlogctl_name_an_unset_variable() {
    let daemon = prepare();
    let plan = run(daemon.command().arg("--check")).success();
    assert!(plan.contains(&daemon.expand("127.0.0.1:$PORT_in")), "{plan}");
    let mut commands = [daemon.command(), daemon.command(), daemon.ctl_command()];
    commands[0].arg("--check");
    commands[2].args(["search", "--config"]).arg(&daemon.config_path);
    for (mut command, code) in commands.into_iter().zip([78, 78, 2]) {
        let refused = run(command.env_remove("TEST_PORT"));
        assert_eq!(refused.code, code, "{refused:?}");
        assert!(refused.stderr.contains("TEST_PORT is not set") && refused.stderr.contains("ringlogd.ron:2"));
    }
}
