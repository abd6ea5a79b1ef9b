//! The scenarios. A new one is a file here and a line in [`ALL`].

mod connections;
mod datagrams;
mod fields;
mod handlers;
mod hosts;
mod idle;
mod journal;
mod json_filters;
mod latency;
mod latency_under_load;
mod models;
mod relays;
mod relp;
mod restart;
mod routed;
mod scaling;
mod seals;
mod search;
mod stall;
mod store;
mod tail;
mod tcp;
mod tenants;
mod tls;
mod upgrade;
mod web;

use crate::bench::Bench;
use crate::table::Table;

pub struct Scenario {
    pub name: &'static str,
    /// Also its chart's title.
    pub about: &'static str,
    pub run: fn(&Bench) -> Table,
}

pub const ALL: &[Scenario] = &[
    Scenario { name: "tcp", about: "4 TCP connections to one file", run: tcp::run::<4> },
    Scenario { name: "tcp-1", about: "One TCP connection to one file", run: tcp::run::<1> },
    Scenario { name: "tcp-1000", about: "1,000 TCP connections to one file", run: tcp::run::<1000> },
    Scenario { name: "routed", about: "4 TCP connections to 8 files, by facility", run: routed::run },
    Scenario { name: "unix", about: "One sender, flat out, on a Unix datagram socket", run: datagrams::unix },
    Scenario { name: "udp", about: "UDP at 100,000 messages a second", run: datagrams::udp },
    Scenario { name: "idle", about: "Memory at rest, rings included", run: idle::run },
    Scenario { name: "latency", about: "From send to file, at 1,000 messages a second", run: latency::run },
    Scenario { name: "latency-load", about: "From send to file, at steady rates", run: latency_under_load::run },
    Scenario { name: "restart", about: "From a child's SIGKILL to the next line in the file", run: restart::run },
    Scenario { name: "stall", about: "A file, beside a TCP relay that stops reading", run: stall::run },
    Scenario { name: "json-filters", about: "RFC 5424 to JSON through 20 filters", run: json_filters::run },
    Scenario { name: "json-fields", about: "JSON parsed, routed on a field, and templated", run: fields::json },
    Scenario { name: "kv-fields", about: "Key=value parsed, routed on a field, and templated", run: fields::key_value },
    Scenario { name: "tail", about: "A tailed file to one file", run: tail::run },
    Scenario { name: "tls", about: "4 TLS connections to one file", run: tls::run },
    Scenario { name: "relp", about: "TCP to an edge, and RELP from there to a collector's file", run: relp::run },
    Scenario { name: "hosts", about: "A file for each host, and rotating them all", run: hosts::run },
    Scenario { name: "relays", about: "Many TCP relays, each for one host's lines", run: relays::run },
    Scenario { name: "store", about: "4 TCP connections to an HTTP sink that answers `_bulk`", run: store::rate },
    Scenario { name: "store-outage", about: "An output's memory, by the records in its backlog", run: store::outage },
    Scenario { name: "models", about: "The six models, with a UDP burst and a stalled relay", run: models::run },
    Scenario { name: "scaling", about: "Ten times the messages, outputs, connections and spool", run: scaling::run },
    Scenario { name: "quiet-tenant", about: "From send to file, beside another tenant's flood", run: tenants::quiet },
    Scenario { name: "tenants", about: "Memory for tenants with a socket and a file each", run: tenants::many },
    Scenario { name: "connections", about: "Memory for idle TCP connections", run: connections::run },
    Scenario { name: "accept", about: "A TCP connection for each message", run: connections::accept },
    Scenario { name: "upgrade", about: "Upgrades in place, under TCP, UDP and local traffic", run: upgrade::run },
    Scenario { name: "seals", about: "Writing with an index, and with seals too", run: seals::run },
    Scenario { name: "search", about: "Searching a day of compressed logs, beside zgrep", run: search::run },
    Scenario { name: "journal", about: "The same messages written and queried, beside journald", run: journal::run },
    Scenario { name: "web", about: "lighttpd, with its access log's table locked", run: web::run },
    Scenario { name: "pipe-intake", about: "200-byte lines, with every handler stopped", run: handlers::intake },
    Scenario { name: "handlers", about: "Handlers that take 1 ms a line", run: handlers::scaling },
    Scenario { name: "omprog", about: "One trivial handler that answers each line", run: handlers::omprog::<1> },
    Scenario { name: "omprog-2", about: "Two trivial handlers that answer each line", run: handlers::omprog::<2> },
];
