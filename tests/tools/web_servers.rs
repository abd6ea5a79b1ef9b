//! Real web servers under wrk, logging through `ringlog-pipe`.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::harness::handlers::{GATED, handler_pids, install};
use crate::harness::web_stack::{
    CONNECTIONS, Postgres, Wrk, example_handler, lighttpd, postgres_programs, through_pipe,
};
use crate::harness::{Process, Scratch, Signal, find_program, net, procfs, skip, wait_until};

fn without_postgres() -> bool {
    skip::unless(postgres_programs().is_some(), "PostgreSQL")
}

/// The example handler runs on the system's Python, whichever is first in `PATH`.
fn without_psycopg2() -> bool {
    skip::without_success(Command::new("/usr/bin/python3").args(["-c", "import psycopg2.extras"]), "python3-psycopg2")
}

fn without_apache() -> bool {
    let has_module = |name| std::fs::exists(format!("/usr/lib/apache2/modules/mod_{name}.so")).unwrap_or(false);
    skip::without_program("apache2")
        || skip::unless(has_module("mpm_event") && has_module("authz_core"), "Apache's modules, where Debian has them")
}

/// Stops a server, and waits for the loggers that it leaves draining.
fn stop(mut server: Process) {
    let family = procfs::tree(server.pid());
    server.terminate();
    wait_until("the loggers to finish", || family.iter().all(|&pid| !procfs::is_alive(pid)));
}

/// Waits until the handlers have written what the server wrote to its own file.
fn expect_same_logs(scratch: &Scratch, answered: u64) {
    let lines = |file| scratch.lines(file).into_iter().collect::<BTreeSet<String>>();
    wait_until("every line", || lines("plain").len() as u64 >= answered && lines("plain") == lines("h/out"));
}

#[test]
fn every_lighttpd_request_has_its_row_after_a_lock_and_a_restart() {
    if skip::without_program("lighttpd") || skip::without_program("wrk") || without_postgres() || without_psycopg2() {
        return;
    }
    let scratch = Scratch::new();
    let mut postgres = Postgres::start(&scratch);
    let pipe = through_pipe("--handlers 2 --window 200", &example_handler(&scratch));
    let server = lighttpd(&scratch, &format!("|{pipe}"));
    // The lock alone then holds back several times what a plain pipe can take.
    let wrk = Wrk::start(&scratch, 5);
    wait_until("the first rows", || !postgres.requests().is_empty());
    postgres.lock_table(5.0);
    postgres.launch();
    let before = postgres.requests().len();
    wait_until("rows after the restart", || postgres.requests().len() > before);
    let (answered, _) = wrk.finish(&scratch);
    stop(server);
    let rows = postgres.requests();
    assert!(rows.len() as u64 >= answered, "{} rows for {answered} requests", rows.len());
    // wrk may have stopped between numbering its last requests and sending them.
    let certain = &rows[..rows.len() - CONNECTIONS as usize];
    assert_eq!(certain.windows(2).find(|pair| pair[1] != pair[0] + 1), None);
    assert_eq!(postgres.query("SELECT DISTINCT client, status, bytes, unparsed FROM access"), "127.0.0.1|200|6|\n");

    let mut handler = Command::new("sh");
    handler.args(["-c", &example_handler(&scratch)]).stdin(Stdio::piped());
    let mut handler = Process::spawn(&mut handler, &scratch.path("answers"));
    let quoted = br#"::1 - - [04/Mar/2026:09:15:02 -0130] "GET /'); --\" %s" 404 - "-" "a b" 17ms"#;
    handler.take_stdin().write_all(&[&quoted[..], b"\nodd \0\xff\n"].concat()).unwrap();
    assert!(handler.wait().success());
    assert_eq!(scratch.read("answers"), "11");
    let odd =
        postgres.query("SELECT at AT TIME ZONE 'UTC', request, unparsed FROM access WHERE bytes IS NULL ORDER BY 1");
    assert_eq!(odd, "2026-03-04 10:45:02|GET /'); --\\\" %s|17ms\n||odd \\x00\\xff\n");
}

#[test]
fn apache_loses_no_line_in_graceful_restarts_under_load() {
    if without_apache() || skip::without_program("wrk") {
        return;
    }
    let scratch = Scratch::new();
    install(&scratch, GATED);
    scratch.write("www/index.html", "hello\n");
    let pipe = through_pipe("--handlers 2 --window 50", "sh $DIR/handler");
    let config = format!(
        r#"LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
        LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
        ServerName test
        Listen 127.0.0.1:$PORT_web
        User #65534
        Group #65534
        DefaultRuntimeDir $DIR
        PidFile $DIR/apache.pid
        ErrorLog $DIR/apache.stderr
        DocumentRoot $DIR/www
        CustomLog $DIR/plain "%P %r %>s"
        CustomLog "|{pipe}" "%P %r %>s"
        "#
    );
    let mut command = Command::new(find_program("apache2").unwrap());
    command.args(["-DFOREGROUND", "-f"]).arg(scratch.write("apache.conf", &config));
    let server = Process::spawn(command.stdin(Stdio::null()).process_group(0), &scratch.path("apache.stderr"));
    net::wait_for_tcp(scratch.port("web"));
    let wrk = Wrk::start(&scratch, 5);
    // The first restart comes with the handlers stuck, and the second with them at work.
    for restarts in 1..=2 {
        server.signal(Signal::SIGUSR1);
        wait_until("a restart", || scratch.read("apache.stderr").matches("resuming normal").count() > restarts);
        scratch.wait_for_lines("plain", scratch.lines("plain").len() + 300);
        scratch.write("h/go", "");
    }
    let (answered, _) = wrk.finish(&scratch);
    expect_same_logs(&scratch, answered);
    stop(server);
}

#[test]
fn nginx_loses_no_line_when_the_fifos_owner_is_replaced_under_load() {
    if skip::without_program("nginx") || skip::without_program("wrk") {
        return;
    }
    let scratch = Scratch::new();
    install(&scratch, GATED);
    let start_pipe = || {
        let words = scratch.expand(&through_pipe("--fifo $DIR/fifo --window 50 --deadline 10m", "sh $DIR/handler"));
        let mut command = Command::new("env");
        Process::spawn(command.args(words.split(' ')).stdin(Stdio::null()), &scratch.path("pipe.stderr"))
    };
    let mut old = start_pipe();
    handler_pids(&scratch, 1);
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path $DIR/t;"));
    let config = format!(
        r#"daemon off; pid $DIR/nginx.pid; events {{}}
        http {{ {} access_log $DIR/plain; access_log $DIR/fifo;
            server {{ listen 127.0.0.1:$PORT_web; return 200; }} }}"#,
        temporary.concat()
    );
    let mut command = Command::new(find_program("nginx").unwrap());
    command.args(["-e", "stderr", "-c"]).arg(scratch.write("nginx.conf", &config)).stdin(Stdio::null());
    let server = Process::spawn(&mut command, &scratch.path("nginx.stderr"));
    net::wait_for_tcp(scratch.port("web"));
    let wrk = Wrk::start(&scratch, 5);
    let mut new = start_pipe();
    assert!(old.terminate().success());
    scratch.write("h/go", "");
    scratch.wait_for_lines("plain", scratch.lines("plain").len() + 300);
    expect_same_logs(&scratch, wrk.finish(&scratch).0);
    stop(server);
    assert!(new.terminate().success());
}

#[test]
fn example_handler_says_why_it_cannot_connect_and_answers_nothing() {
    if without_psycopg2() {
        return;
    }
    let scratch = Scratch::new();
    let ended =
        crate::harness::run(Command::new("sh").args(["-c", &format!("echo x | {}", example_handler(&scratch))]));
    assert_eq!((ended.code, ended.stdout.as_str(), ended.stderr.lines().count()), (1, "", 1), "{ended:?}");
    assert!(ended.stderr.contains("Connection refused"), "{ended:?}");
}
