//! The settings of the daemon as a whole.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringlog_plan::{MetricsFile, NameSettings, SenderSettings, Settings};

use super::accounts::Accounts;
use super::{Missing, absolute, absolute_if_set, limits};
use crate::config_file::Opener;
use crate::error::{At, Error, Result};
use crate::overrides::{DEFAULT_RUN_DIR, DEFAULT_STATE_DIR, Overrides};
use crate::written::{Config, Interval, Metrics, Names, Senders, Size};

const MAX_HOSTNAME_BYTES: usize = 255;
const FORGET_AFTER: Duration = Duration::from_secs(30 * 86_400);
const MAX_PRELOAD_BYTES: u64 = 64 << 20;

pub fn check(
    accounts: &Accounts,
    config: &Config,
    overrides: &Overrides,
    warnings: &mut Vec<String>,
) -> Result<Settings> {
    let path = |key, given: Option<&PathBuf>, default| absolute(key, given.map_or(Path::new(default), |path| path));
    let timer = |key, value| limits::TIMER.if_set(key, value).map(|value| value.map(|Interval(time)| time));
    let message_size = limits::MESSAGE_SIZE.or("max_message_size", config.max_message_size, Size(64 << 10))?;
    Ok(Settings {
        run_dir: path("run_dir", overrides.run_dir.as_ref().or(config.run_dir.as_ref()), DEFAULT_RUN_DIR)?,
        state_dir: path("state_dir", overrides.state_dir.as_ref().or(config.state_dir.as_ref()), DEFAULT_STATE_DIR)?,
        model: limits::MODEL.or("model", config.model, 6)? as u8,
        user: accounts.of_children(&config.user, warnings)?,
        hostname: match &config.hostname {
            Some(name) => hostname(name).at(&["hostname"])?,
            None => accounts.machine.hostname().split('.').next().unwrap_or_default().to_owned(),
        },
        max_message_size: message_size.0 as usize,
        watchdog: limits::WATCHDOG.or("watchdog", config.watchdog, Interval::seconds(2))?.0,
        drain_timeout: limits::DRAIN_TIMEOUT.or("drain_timeout", config.drain_timeout, Interval::seconds(5))?.0,
        sandbox: config.sandbox.unwrap_or_default(),
        names: names(&config.names).at(&["names"])?,
        mark_interval: timer("mark_interval", config.mark_interval)?,
        stats_interval: timer("stats_interval", config.stats_interval)?,
        seal_head_interval: timer("seal_head_interval", config.seal_head_interval)?,
        metrics: config.metrics.as_ref().map_or(Ok(None), metrics_file).at(&["metrics"])?,
        metrics_listen: config.metrics.as_ref().map_or(Ok(None), metrics_listen).at(&["metrics", "listen"])?,
        senders: senders(&config.senders).at(&["senders"])?,
        on_usr1: config.signals.usr1,
        on_usr2: config.signals.usr2,
        utmp: path("utmp", config.utmp.as_ref(), "/var/run/utmp")?,
    })
}

fn hostname(name: &str) -> Result<String> {
    if limits::is_word(name, MAX_HOSTNAME_BYTES, "") {
        return Ok(name.to_owned());
    }
    Err(Error::new(format!("{name:?} is not a host name"))
        .hint(format!("use 1 to {MAX_HOSTNAME_BYTES} ASCII characters, with no space")))
}

fn metrics_file(metrics: &Metrics) -> Result<Option<MetricsFile>> {
    match (metrics.path.as_os_str().is_empty(), &metrics.listen, metrics.interval) {
        (true, None, _) => Err(Error::new("`metrics` says neither where to serve them nor where to write them")
            .hint("add `listen: \"127.0.0.1:9514\"`, or a `path`")),
        (true, _, Some(_)) => Err(Error::new("`interval` is for the file; each request over HTTP gets fresh numbers")
            .hint("remove it, or add a `path`")
            .at(&["interval"])),
        (true, _, None) => Ok(None),
        (false, ..) => Ok(Some(MetricsFile {
            path: absolute("path", &metrics.path)?,
            interval: limits::TIMER.or("interval", metrics.interval, Interval::seconds(15))?.0,
        })),
    }
}

fn metrics_listen(metrics: &Metrics) -> Result<Option<SocketAddr>> {
    let parse = |text: &String| {
        text.trim().parse().ok().filter(|address: &SocketAddr| address.port() != 0).ok_or_else(|| {
            Error::new(format!("{text:?} is not an IP address and a port"))
                .hint("write \"127.0.0.1:9514\", \"0.0.0.0:9514\" or \"[::]:9514\"; names are not looked up here")
        })
    };
    metrics.listen.as_ref().map(parse).transpose()
}

fn senders(senders: &Senders) -> Result<Option<SenderSettings>> {
    if senders.track == Some(false) {
        let is_alone = *senders == Senders { track: Some(false), ..Senders::default() };
        let error = || {
            Error::new("with `track: false`, the other keys of `senders` have no effect")
                .hint("remove one or the other")
        };
        return is_alone.then_some(None).ok_or_else(|| error().at(&["track"]));
    }
    let age = |key, value| limits::AGE.if_set(key, value).map(|value| value.map(|Interval(time)| time));
    let silent_after = age("silent_after", senders.silent_after)?;
    let usual = FORGET_AFTER.max(2 * silent_after.unwrap_or_default());
    let forget_after = age("forget_after", senders.forget_after)?.unwrap_or(usual);
    if silent_after >= Some(forget_after) {
        let error = Error::new("a sender would be forgotten before it counts as silent");
        return Err(error.hint("make `forget_after` longer than `silent_after`").at(&["forget_after"]));
    }
    let max_hosts = limits::COUNT.or("max_hosts", senders.max_hosts, 50_000)? as usize;
    Ok(Some(SenderSettings { max_hosts, silent_after, forget_after, report_new: senders.report_new }))
}

fn names(names: &Names) -> Result<NameSettings> {
    Ok(NameSettings {
        lookup: names.lookup,
        cache_size: limits::COUNT.or("cache_size", names.cache_size, 10_000)? as usize,
        ttl: limits::TIMER.or("ttl", names.ttl, Interval::seconds(3600))?.0,
        preloaded: Vec::new(),
    })
}

/// The names in the `preload` file. It is not part of the config, so a fault in it stops nothing else.
pub fn preloaded(opener: &Opener, config: &Config, missing: &mut Vec<Missing>) -> Result<Vec<(IpAddr, String)>> {
    let Some(path) = absolute_if_set("preload", &config.names.preload).at(&["names"])? else { return Ok(Vec::new()) };
    Ok(preload(opener, &path).at(&["names", "preload"]).unwrap_or_else(|error| {
        missing.push(Missing { error, consequence: "no names are preloaded" });
        Vec::new()
    }))
}

/// Reads a file in the form of `/etc/hosts`, taking the first name on each line.
fn preload(opener: &Opener, path: &Path) -> Result<Vec<(IpAddr, String)>> {
    let refusal = |why: String| {
        Error::new(format!("cannot preload names from {}: {why}", path.display()))
            .hint("give a file with an address and a name on each line, like /etc/hosts")
    };
    let bytes = opener.bytes(path, MAX_PRELOAD_BYTES).map_err(|error| refusal(error.to_string()))?;
    let mut entries = Vec::new();
    for (line, number) in bytes.split_inclusive(|&byte| byte == b'\n').zip(1..) {
        if number > limits::MAX_PRELOAD_LINES {
            return Err(refusal(format!("it has more than {} lines", limits::MAX_PRELOAD_LINES)));
        }
        let line = String::from_utf8_lossy(line);
        let mut words = line.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default().split_whitespace();
        let Some(address) = words.next() else { continue };
        let address = address.split('%').next().and_then(|address| address.parse::<IpAddr>().ok());
        let entry = address.zip(words.next().and_then(|name| hostname(name).ok()));
        entries.push(entry.ok_or_else(|| refusal(format!("line {number} is not an address and a name")))?);
    }
    Ok(entries)
}
