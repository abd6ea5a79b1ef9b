//! What `--check` prints.

use super::plan;

#[test]
fn check_draws_processes_queues_and_the_origin_of_each_size() {
    let plan = plan(
        r#"(
    run_dir: "/run/ringlogd",
    state_dir: "/var/lib/ringlogd",
    model: 6,
    inputs: {
        "local": Unix(path: "/dev/log"),
        "jail": Unix(path: "/srv/jail/dev/log", keep_hostname: true, mode: 0o660),
        "firewall": Udp(listen: "127.0.0.1:514", ring_size: "4MiB"),
        "relays": Tcp(listen: "[::1]:601"),
        "acked": Relp(listen: "127.0.0.1:2514"),
        "app": Tail(path: "/var/log/app/*.log"),
    },
    outputs: {
        "messages": (select: "*.info;authpriv.none", to: File(path: "/var/log/messages"), format: Traditional),
        "devices": (from: ["firewall"], to: File(path: "/var/log/devices.json"), format: Json),
        "central": (to: Tcp(address: "logs.example.org:514"), format: Rfc3164, ring_size: "25KiB"),
        "archive": (to: Relp(address: "archive.example.org:2514")),
    },
    pools: (readers: {"spare": (readers: 2)}),
)"#,
    );
    insta::assert_snapshot!("drawing", plan);
}

#[test]
fn check_says_what_the_first_three_models_give_up() {
    for model in 1..=6 {
        let drawing = plan(&format!("(model: {model})")).to_string();
        assert!(drawing.starts_with(&format!("Dialect: ron.\nModel {model}: ")), "{drawing}");
        assert_eq!(drawing.contains("gives up two promises"), model <= 3, "{drawing}");
    }
}
