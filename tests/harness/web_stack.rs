//! PostgreSQL, lighttpd and wrk, started in a test's directory on loopback. The benchmark uses them too.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{Process, RINGLOG_PIPE, Scratch, Signal, find_program, net, run, wait_for, wait_until};

const NOBODY: u32 = 65_534;
const EXAMPLE: &str = include_str!("../../config/examples/access-to-postgres.py");
const DATABASE: &str = "postgresql://postgres@127.0.0.1:$PORT_db/postgres?sslmode=disable";
pub const CONNECTIONS: u64 = 8;

/// Each request has the next number. Four times a second it prints the time and the count so far.
const WRK_SCRIPT: &str = r#"
local ffi = require("ffi")
ffi.cdef("int clock_gettime(int, long *);")
local count, due, clock = 0, 0, ffi.new("long[2]")
local head, tail = "GET /index.html?n=", " HTTP/1.1\r\nHost: test\r\n\r\n"
function request()
    ffi.C.clock_gettime(0, clock)
    local now = tonumber(clock[0]) + tonumber(clock[1]) / 1e9
    if now >= due then
        due = now + 0.25
        io.write(string.format("sample %.4f %d\n", now, count))
    end
    count = count + 1
    return head .. count .. tail
end
function done(summary, latency)
    io.write(string.format("done %d %d\n", summary.requests, latency.max))
end
"#;

/// Where Debian keeps the newest server.
pub fn postgres_programs() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
    let is_whole = |bin: &PathBuf| ["postgres", "initdb", "pg_isready", "psql"].iter().all(|it| bin.join(it).exists());
    versions.map(|version| version.path().join("bin")).filter(is_whole).max()
}

/// The example handler's command line.
pub fn example_handler(scratch: &Scratch) -> String {
    format!("/usr/bin/python3 {} {}", scratch.write("handler.py", EXAMPLE).display(), scratch.expand(DATABASE))
}

pub fn through_pipe(flags: &str, handler: &str) -> String {
    format!("{RINGLOG_PIPE} --state-dir $DIR/state --log $DIR/pipe.stderr {flags} -- {handler}")
}

pub struct Postgres<'a> {
    scratch: &'a Scratch,
    server: Option<Process>,
}

impl<'a> Postgres<'a> {
    /// With the table that the example handler names.
    pub fn start(scratch: &'a Scratch) -> Self {
        fs::create_dir(scratch.path("db")).unwrap();
        let _ = std::os::unix::fs::chown(scratch.path("db"), Some(NOBODY), Some(NOBODY));
        let mut postgres = Postgres { scratch, server: None };
        run(&mut postgres.command("initdb", "-D $DIR/db -U postgres -A trust -E UTF8 --no-locale --no-sync")).success();
        postgres.launch();
        let table = &EXAMPLE[EXAMPLE.find("CREATE TABLE").unwrap()..];
        postgres.query(&table[..table.find(';').unwrap()]);
        postgres
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(postgres_programs().unwrap().join(program));
        command.args(self.scratch.expand(arguments).split(' ')).current_dir("/").stdin(Stdio::null());
        if nix::unistd::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Stops it first if it runs, which drops every connection.
    pub fn launch(&mut self) {
        self.stop();
        let mut command = self.command("postgres", "-D $DIR/db -F -h 127.0.0.1 -p $PORT_db --unix_socket_directories=");
        self.server = Some(Process::spawn(&mut command, &self.scratch.path("postgres.stderr")));
        let is_ready = || run(&mut self.command("pg_isready", "-h 127.0.0.1 -p $PORT_db -U postgres")).code == 0;
        wait_until("PostgreSQL to listen", is_ready);
    }

    fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.signal(Signal::SIGINT);
            server.wait();
        }
    }

    pub fn query(&self, sql: &str) -> String {
        run(self.command("psql", &format!("-XAtq -v ON_ERROR_STOP=1 -d {DATABASE}")).args(["-c", sql])).success()
    }

    /// Returns when the lock has gone again.
    pub fn lock_table(&self, seconds: f64) {
        self.query(&format!("BEGIN; LOCK TABLE access; SELECT pg_sleep({seconds}); COMMIT"));
    }

    /// The numbers of the requests that have a row, sorted and each once.
    pub fn requests(&self) -> Vec<u64> {
        let number = "substring(request from 'n=([0-9]+)')::bigint";
        let rows = self.query(&format!("SELECT DISTINCT {number} FROM access WHERE request LIKE '%n=%' ORDER BY 1"));
        rows.lines().map(|number| number.parse().unwrap()).collect()
    }
}

impl Drop for Postgres<'_> {
    /// A SIGKILL would leave its shared memory behind.
    fn drop(&mut self) {
        self.stop();
    }
}

/// Serves on `$PORT_web`. `log` is a file, or `|` and a command line.
pub fn lighttpd(scratch: &Scratch, log: &str) -> Process {
    scratch.write("www/index.html", "hello\n");
    let config = format!(
        r#"server.bind = "127.0.0.1"
        server.port = $PORT_web
        server.document-root = "$DIR/www"
        server.errorlog = "$DIR/lighttpd-errors"
        server.max-keep-alive-requests = 65535
        server.modules += ("mod_accesslog")
        accesslog.filename = "{log}"
        "#
    );
    let mut command = Command::new(find_program("lighttpd").unwrap());
    command.arg("-Df").arg(scratch.write("lighttpd.conf", &config)).stdin(Stdio::null()).process_group(0);
    let server = Process::spawn(&mut command, &scratch.path("lighttpd.stderr"));
    net::wait_for_tcp(scratch.port("web"));
    server
}

/// Requests to `$PORT_web`, for five minutes at most.
pub struct Wrk(Process);

impl Wrk {
    /// Each connection pauses for `pause_ms` between requests.
    pub fn start(scratch: &Scratch, pause_ms: u32) -> Self {
        let pause = if pause_ms > 0 { format!("function delay() return {pause_ms} end") } else { String::new() };
        let mut command = Command::new("wrk");
        command.args(["-t1", "-d300s", "--timeout", "30s", &format!("-c{CONNECTIONS}"), "-s"]);
        command.arg(scratch.write("wrk.lua", &format!("io.stdout:setvbuf('line'){WRK_SCRIPT}{pause}")));
        command.arg(scratch.expand("http://127.0.0.1:$PORT_web/")).stdin(Stdio::null());
        let wrk = Process::spawn(&mut command, &scratch.path("wrk.stderr"));
        wait_until("wrk to get going", || printed(scratch, "sample").len() > 1);
        Wrk(wrk)
    }

    /// The requests that were answered, and the worst latency in milliseconds.
    pub fn finish(mut self, scratch: &Scratch) -> (u64, f64) {
        self.0.signal(Signal::SIGINT);
        self.0.wait();
        let (answered, microseconds) = wait_for("wrk's summary", || printed(scratch, "done").pop());
        (answered as u64, microseconds / 1000.0)
    }
}

/// The two numbers of each line of wrk's script that starts with `word`.
pub fn printed(scratch: &Scratch, word: &str) -> Vec<(f64, f64)> {
    let numbers = |line: &String| {
        let (first, second) = line.strip_prefix(word)?.trim().split_once(' ')?;
        Some((first.parse().ok()?, second.parse().ok()?))
    };
    scratch.lines("wrk.stderr").iter().filter_map(numbers).collect()
}
