//! Random searches of random logs, beside a plain reading of the files.

use std::io::Read;

use super::*;

const HOSTS: [&str; 3] = ["web", "db", "mail"];
const APPS: [&str; 3] = ["sshd", "cron", "nginx"];
const WORDS: [&str; 4] = ["alpha", "Beta", "beta", "gamma"];

/// Its text repeats its severity, and ends with its round and its number.
fn message(random: &mut fastrand::Rng, round: usize, number: usize) -> String {
    let [host, app, word] = [&HOSTS[..], &APPS, &WORDS].map(|all| all[random.usize(..all.len())]);
    let (severity, filler) = (random.u8(..8), "x".repeat(random.usize(1..400)));
    format!("<{}>Mar  4 09:15:02 {host} {app}: {severity} {word} {filler} {round} {number}", 8 + severity)
}

fn read_all(daemon: &Daemon) -> Vec<String> {
    let mut text = String::new();
    for path in daemon.files_in("logs") {
        let mut file = fs::File::open(&path).unwrap();
        match path.extension() {
            Some(_) => flate2::read::MultiGzDecoder::new(file).read_to_string(&mut text).unwrap(),
            None => file.read_to_string(&mut text).unwrap(),
        };
    }
    let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
    lines.sort_by_cached_key(|line| words(line)[0].parse::<usize>().unwrap());
    lines
}

#[test]
fn search_agrees_with_a_plain_reading_of_the_files() {
    let by_host = r#""hosts": (from: ["in"], format: Rfc5424, to: File(path: "$DIR/hosts/{host}", index: true))"#;
    let mut daemon = Daemon::start(&config(r#"rotate: (size: "1GiB", compress: true)"#, by_host));
    let (mut random, mut times, mut sent) = (fastrand::Rng::with_seed(15), vec![now()], 0);
    for round in 0..8 {
        let numbers = sent..sent + random.usize(1..5000);
        sent = numbers.end;
        send(&daemon, "logs/all", &Vec::from_iter(numbers.map(|number| message(&mut random, round, number))));
        times.push(now());
        match random.u8(..4) {
            0 => rotate_and_compress(&daemon),
            1 => daemon.restart(),
            _ => {}
        }
    }
    daemon.stop();
    let lines = read_all(&daemon);
    assert_eq!(lines.len(), sent);
    for _ in 0..30 {
        let (mut args, mut expected) = (Vec::<String>::new(), Vec::from_iter(&lines));
        let mut maybe = |chosen: bool, flag: &str, value: &str, fits: &dyn Fn(&[&str]) -> bool| {
            if chosen {
                args.extend([flag, value].map(str::to_owned));
                expected.retain(|line| fits(&Vec::from_iter(line.split(' '))));
            }
        };
        let [host, app, word] = [&HOSTS[..], &APPS, &WORDS].map(|all| all[random.usize(..all.len())]);
        let (first, round) = (random.usize(..8), |parts: &[&str]| parts[6].parse::<usize>().unwrap());
        let last = random.usize(first..8);
        maybe(random.bool(), "--host", host, &|parts| parts[1] == host);
        maybe(random.bool(), "--app", app, &|parts| parts[2].starts_with(app));
        maybe(random.bool(), "--select", "*.err", &|parts| parts[3] <= "3");
        maybe(random.bool(), "-i", word, &|parts| parts[4].eq_ignore_ascii_case(word));
        maybe(random.bool(), "--since", &times[first], &|parts| round(parts) >= first);
        maybe(random.bool(), "--until", &times[last + 1], &|parts| round(parts) <= last);
        if random.u8(..3) == 0 {
            let count = random.usize(1..3000);
            args.extend(["-n".to_owned(), count.to_string()]);
            expected.drain(..expected.len().saturating_sub(count));
        }
        let result = search(&daemon, &Vec::from_iter(args.iter().map(String::as_str)));
        assert!(result.stdout.lines().eq(expected) && result.stderr.is_empty(), "{args:?}: {}", result.stderr);
    }
}
