//! Finds outputs that lead back to themselves through the daemon's own inputs, and would fill a disk.
//! Handlers are kept from what handlers write to standard error, which would do the same.
//!
//! Paths and addresses are compared as written: nothing is resolved, so the check never waits.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use glob::{MatchOptions, Pattern};
use ringlog_plan::{
    Address, Destination, Endpoint, HANDLER_STDERR, INTERNAL_INPUT, Input, Output, Plan, Source, Transport,
};
use ringlog_syslog::{Action, Condition, Field, Filter, Priority};

use crate::error::{Error, Result};

/// An output that writes into an input.
#[derive(Clone, Copy)]
struct Link<'a> {
    output: &'a Output,
    input: &'a Input,
}

/// A loop is an error, or a warning where a filter on the way may break it.
pub(super) fn check(plan: &mut Plan) -> Result<()> {
    let links = links(plan);
    let describe = |link: Link| format!("what it writes comes back to it through input {:?}", link.input.name);
    let is_unfiltered = |link: &Link| {
        only_rewrites(link.input)
            && link.output.rule.filters.is_empty()
            && !link.output.stopped_by.iter().any(|rule| rule.takes_input(&link.input.name))
    };
    if let Some(link) = find_loop(links.iter().copied().filter(is_unfiltered).collect()) {
        let error = Error::new(describe(link)).hint("give it a `from` that leaves that input out");
        return Err(error.at(&["outputs", &link.output.name, "to"]));
    }
    let warning = find_loop(links)
        .map(|link| format!("output {:?}: {}, unless a filter drops it", link.output.name, describe(link)));
    plan.warnings.extend(warning);
    keep_stderr_from_handlers(&mut plan.outputs);
    Ok(())
}

/// The test is on the envelope, which no filter can change.
fn keep_stderr_from_handlers(outputs: &mut [Output]) {
    let is = |field, text: &str| Condition::Equals(field, text.to_owned());
    let when = Condition::All(vec![is(Field::File, HANDLER_STDERR), is(Field::Input, INTERNAL_INPUT)]);
    let filter = Filter { when: Some(when), then: Action::Drop };
    let mut guarded = Vec::new();
    for output in outputs {
        // What a handler does not get, its `Stop` must not keep from later outputs.
        for rule in output.stopped_by.iter_mut().filter(|rule| guarded.contains(*rule)) {
            rule.filters.insert(0, filter.clone());
        }
        if matches!(output.to, Destination::Program(_)) && output.rule.takes_input(INTERNAL_INPUT) {
            guarded.push(output.rule.clone());
            output.rule.filters.insert(0, filter.clone());
            output.implied_filters += 1;
        }
    }
}

/// A depth-first search with a stack of its own, since a chain can be thousands long.
fn find_loop(links: Vec<Link<'_>>) -> Option<Link<'_>> {
    let mut seen = vec![false; links.len()];
    let mut on_path = vec![false; links.len()];
    for start in 0..links.len() {
        if std::mem::replace(&mut seen[start], true) {
            continue;
        }
        let mut path = vec![(start, 0..links.len())];
        while let Some((current, candidates)) = path.last_mut() {
            on_path[*current] = true;
            match candidates
                .find(|&next| (on_path[next] || !seen[next]) && takes(links[next].output, links[*current].input))
            {
                Some(next) if on_path[next] => return Some(Link { input: links[*current].input, ..links[next] }),
                Some(next) => {
                    seen[next] = true;
                    path.push((next, 0..links.len()));
                }
                None => {
                    on_path[*current] = false;
                    path.pop();
                }
            }
        }
    }
    None
}

/// Such filters drop no record, and change no priority.
fn only_rewrites(input: &Input) -> bool {
    input.filters.iter().all(|filter| matches!(filter.then, Action::Rewrite(..)))
}

fn takes(output: &Output, input: &Input) -> bool {
    // Every line of an unparsed input has one priority, which the selector may leave out.
    let default = Priority::default();
    let priority = Priority {
        facility: input.parse.facility.unwrap_or(default.facility),
        severity: input.parse.severity.unwrap_or(default.severity),
    };
    let has_one_priority = input.parse.unparsed && only_rewrites(input);
    output.rule.takes_input(&input.name) && (!has_one_priority || output.rule.select.matches(priority))
}

fn links(plan: &Plan) -> Vec<Link<'_>> {
    let mut by_path: HashMap<&Path, &Input> = HashMap::new();
    let (mut tails, mut listeners) = (Vec::new(), Vec::new());
    for input in &plan.inputs {
        match &input.source {
            Source::Unix(socket) | Source::UnixStream(socket, _) => drop(by_path.insert(&socket.path, input)),
            Source::Fifo { path, .. } => drop(by_path.insert(path, input)),
            Source::Tail(tail) => tails.extend(Pattern::new(&tail.path).map(|glob| (glob, input))),
            Source::Udp { listen, .. } => listeners.push((Transport::Udp, *listen, input)),
            Source::Tcp(tcp) => listeners.push((Transport::Tcp, tcp.listen, input)),
            Source::Relp(tcp) => listeners.push((Transport::Relp, tcp.listen, input)),
            Source::Stdin { .. } | Source::Kernel(_) | Source::Journal(_) | Source::Internal | Source::Stats(_) => {}
        }
    }
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let at_path = |path: &Path| by_path.get(path).copied().or_else(|| super::journal::fed_by(plan, path));
    let fed_by = |to: &Destination| -> Vec<&Input> {
        match to.profile().endpoint {
            Endpoint::File(template) => {
                let path = template.with_each_field_as("x");
                let tailing = tails.iter().filter(|(glob, _)| glob.matches_with(&path, options));
                tailing.map(|(_, input)| *input).chain(at_path(Path::new(&path))).collect()
            }
            Endpoint::Socket(path) | Endpoint::Fifo(path) => Vec::from_iter(at_path(path)),
            Endpoint::Syslog(transport, addresses) => {
                let is_reached = |listen| addresses.iter().any(|to| reaches(to, listen, &plan.settings.hostname));
                let reached = listeners.iter().filter(|(own, listen, _)| *own == transport && is_reached(*listen));
                reached.map(|(.., input)| *input).collect()
            }
            Endpoint::Terminal(_) | Endpoint::Shared(_) | Endpoint::Other => Vec::new(),
        }
    };
    plan.outputs
        .iter()
        .flat_map(|output| fed_by(&output.to).into_iter().map(move |input| Link { output, input }))
        .collect()
}

fn reaches(address: &Address, listen: SocketAddr, hostname: &str) -> bool {
    let is_wildcard = listen.ip().is_unspecified();
    address.port == listen.port()
        && match address.host.split('%').next().unwrap_or_default().parse::<IpAddr>() {
            Ok(ip) => ip == listen.ip() || is_wildcard && ip.is_loopback() && ip.is_ipv4() == listen.is_ipv4(),
            Err(_) if address.host.eq_ignore_ascii_case("localhost") => {
                is_wildcard || listen.ip() == Ipv4Addr::LOCALHOST || listen.ip() == Ipv6Addr::LOCALHOST
            }
            Err(_) => is_wildcard && address.host.eq_ignore_ascii_case(hostname),
        }
}
