//! Indexes, seals, keys and archives of the first stored format.

use std::process::Command;

use super::{Host, config};
use crate::harness::{Daemon, run, workspace_root};

#[test]
fn logs_sealed_in_format_1_verify_are_searched_and_go_on() {
    let mut daemon = Daemon::prepare(&config("", "rotate: (compress: true)"));
    let fixture = workspace_root().join("tests/fixtures/v1-sealed.tar.gz");
    run(Command::new("tar").args(["--no-same-owner", "-xzf"]).arg(fixture).current_dir(daemon.dir())).success();
    let (key, config) = (daemon.read("key"), daemon.config_path.to_str().unwrap().to_owned());
    let found =
        daemon.ctl(&["search", "--config", &config, "--input", "tcp", "--select", "auth.info", "message 29999"]);
    assert_eq!(found.success().lines().count(), 1);
    daemon.launch();
    let mut host = Host { daemon, key, sent: 30_010 };
    host.log(10);
    host.stop();
    host.expect_all_proven();
}
