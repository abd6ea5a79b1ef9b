//! `ringlog-pipe` and handler pools: intake with every handler stopped, scaling with handlers, and rsyslog's omprog.

use std::fs::File;
use std::io::Write;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::bench::Bench;
use crate::harness::{
    Numbered, Peer, Process, RINGLOG_PIPE, RINGLOGCTL, Scratch, Signal, Status, net, procfs, run, signal, wait_until,
};
use crate::meter;
use crate::table::{Outcome, Table};

/// Speaks omprog. Its argument is the seconds that a line takes. The line `end` makes it flush.
const HANDLER: &str = r#"
    open(my $out, ">>", "$DIR/h/out.$$") or die $!;
    $| = 1;
    print "OK\n";
    while (<STDIN>) {
        select(undef, undef, undef, $ARGV[0]) if $ARGV[0];
        print $out $_;
        if (/end$/) { close $out; open($out, ">", "$DIR/h/end") }
        print "OK\n";
    }
"#;

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("h")).unwrap();
    std::fs::set_permissions(scratch.path("h"), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    scratch.write("handler.pl", HANDLER);
    scratch
}

/// Returns once every handler runs.
fn start_pipe(scratch: &Scratch, handlers: usize, seconds_a_line: f64) -> Process {
    let flags =
        format!("--state-dir $DIR/state --spool-size 1TiB --timeout 1h --protocol omprog --handlers {handlers}");
    let words = scratch.expand(&format!("{flags} -- perl $DIR/handler.pl {seconds_a_line}"));
    let mut command = Command::new(RINGLOG_PIPE);
    let pipe = Process::spawn(command.args(words.split(' ')).stdin(Stdio::piped()), &scratch.path("pipe.stderr"));
    wait_until("the handlers to start", || scratch.files_in("h").len() == handlers);
    pipe
}

fn status(scratch: &Scratch) -> Status {
    let mut command = Command::new(RINGLOGCTL);
    let answer = run(command.arg("--run-dir").arg(scratch.path("state/run")).args(["status", "--json"]));
    Status { json: serde_json::from_str(&answer.success()).unwrap() }
}

/// Like `wait_until`, with short pauses and no limit but that of a whole benchmark.
fn time_until(start: Instant, mut condition: impl FnMut() -> bool) -> f64 {
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(600), "a scenario hangs");
        std::thread::sleep(Duration::from_millis(2));
    }
    start.elapsed().as_secs_f64()
}

pub fn intake(bench: &Bench) -> Table {
    const CAT: &str = "cat into a file";
    let block = [&[b'x'; 199][..], b"\n"].concat().repeat(500);
    let blocks = bench.scaled(6000);
    let mut cat_rate = f64::NAN;
    bench.vary(&[CAT, "ringlog-pipe"], |&who| {
        let (scratch, lines) = (scratch(), blocks * 500);
        meter::warm_page_cache(&scratch);
        let mut program = match who {
            CAT => Process::spawn(Command::new("cat").stdin(Stdio::piped()), &scratch.path("copy")),
            _ => start_pipe(&scratch, 5, 0.0),
        };
        let is_handler = |pid: &u32| procfs::status_field(*pid, "Name").is_some_and(|name| name == "perl");
        let (handlers, own): (Vec<u32>, Vec<u32>) = procfs::tree(program.pid()).into_iter().partition(is_handler);
        handlers.iter().for_each(|&pid| _ = signal(pid, Signal::SIGSTOP));
        let (mut input, start) = (program.take_stdin(), Instant::now());
        (0..blocks).for_each(|_| input.write_all(&block).unwrap());
        let rate = lines as f64
            / time_until(start, || match who {
                CAT => File::open(scratch.path("copy")).unwrap().metadata().unwrap().len() == lines * 200,
                _ => status(&scratch).input("stdin", "received") == lines,
            });
        cat_rate = if who == CAT { rate } else { cat_rate };
        let megabytes = own.iter().map(|&pid| procfs::memory(pid, "Pss")).sum::<u64>() as f64 / f64::from(1 << 20);
        let mut outcome = Outcome::default().gain("lines/s", rate).gain("against cat", rate / cat_rate);
        if who != CAT {
            let dropped = status(&scratch).output("handlers", "dropped");
            outcome.faults.extend((dropped > 0).then(|| format!("{dropped} dropped")));
            // A SIGKILL would leave its status snapshot behind.
            handlers.iter().for_each(|&pid| _ = signal(pid, Signal::SIGCONT));
            time_until(Instant::now(), || signal(program.pid(), Signal::SIGINT) && program.exit_status().is_some());
        }
        outcome.cost("MB", megabytes)
    })
}

pub fn scaling(bench: &Bench) -> Table {
    let mut rate_of_one = f64::NAN;
    bench.vary(&["1 handler", "8 handlers"], |label| {
        let (handlers, scratch): (usize, _) = (label[..1].parse().unwrap(), scratch());
        let (mut numbered, count) = (Numbered::with_header(""), bench.scaled(2000) * handlers as u64);
        let (lines, mut pipe) = (numbered.lines(count), start_pipe(&scratch, handlers, 0.001));
        let start = Instant::now();
        pipe.take_stdin().write_all(&lines).unwrap();
        let rate = count as f64 / time_until(start, || pipe.exit_status().is_some());
        rate_of_one = if handlers == 1 { rate } else { rate_of_one };
        checked(Outcome::default().gain("lines/s", rate).gain("against one", rate / rate_of_one), &scratch, &numbered)
    })
}

/// rsyslog runs a handler for each of its threads.
pub fn omprog<const HANDLERS: usize>(bench: &Bench) -> Table {
    const RSYSLOG: &str = r#"
        module(load="imptcp") module(load="omprog")
        template(name="line" type="string" string="%rawmsg%\n")
        input(type="imptcp" address="127.0.0.1" port="$PORT_in" ruleset="in")
        main_queue(queue.workerThreads="$HANDLERS")
        ruleset(name="in") {
            action(type="omprog" binary="/usr/bin/perl $DIR/handler.pl 0" confirmMessages="on" template="line")
        }"#;
    let contenders = ["ringlog-pipe", "rsyslog"];
    let mut table = bench.vary(&contenders[..1 + usize::from(bench.includes(Peer::Rsyslog))], |&who| {
        let (scratch, mut numbered, count) = (scratch(), Numbered::default(), bench.scaled(150_000));
        let lines = [numbered.lines(count), format!("{}end\n", Numbered::USUAL_HEADER).into_bytes()].concat();
        let mut process = if who == "rsyslog" {
            Peer::Rsyslog.start(&scratch, &RSYSLOG.replace("$HANDLERS", &HANDLERS.to_string()))
        } else {
            start_pipe(&scratch, HANDLERS, 0.0)
        };
        let mut input: Box<dyn Write> = if who == "rsyslog" {
            net::wait_for_tcp(scratch.port("in"));
            Box::new(TcpStream::connect(net::loopback(scratch.port("in"))).unwrap())
        } else {
            Box::new(process.take_stdin())
        };
        let start = Instant::now();
        input.write_all(&lines).unwrap();
        let rate = count as f64 / time_until(start, || scratch.path("h/end").exists());
        drop(input);
        process.terminate();
        assert_eq!(scratch.files_in("h").len(), HANDLERS + 1, "{who} ran another number of handlers");
        checked(Outcome::default().gain("lines/s", rate), &scratch, &numbered)
    });
    table.rows.iter_mut().skip(1).for_each(|row| row.is_peer = true);
    table
}

/// Several handlers keep no order.
fn checked(outcome: Outcome, scratch: &Scratch, numbered: &Numbered) -> Outcome {
    let (mut checker, files) = (crate::harness::SequenceChecker::default(), scratch.files_in("h"));
    files.iter().for_each(|file| checker.follow(file));
    outcome.checked("handlers", &crate::harness::DeliveryCounts { reordered: 0, ..checker.counts(&[numbered.sent()]) })
}
