//! A store's URLs: which of them gets the next request, and what the status and the log say of them.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_ipc::OutputState;
use ringlog_plan::{Store, Url};
use ringlog_sys::clock::Backoff;
use ringlog_sys::poll::PollSet;
use ringlog_sys::rate_limit::LogRateLimit;

use crate::destination::relay::Medium;
use crate::destination::relay::dialer::Transport;
use crate::destination::status::Status;

const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(8));
/// So many failures in a row make an outage.
const OUTAGE: u32 = 2;
const LONG_DELAY: Duration = Duration::from_secs(2);
/// While another works, a server that has cost a request some time is left alone for this many times as long.
const AVOIDANCE: u32 = 10;
const LONGEST_AVOIDANCE: Duration = Duration::from_secs(300);
const LOG_PERIOD: Duration = Duration::from_secs(600);

pub struct Servers {
    pub transport: Rc<Transport>,
    servers: Vec<Server>,
    /// The one that was last said to be in use, unless an outage has been logged since.
    announced: Option<usize>,
    /// The one that has answered last.
    current: usize,
    /// For all messages, and for those that give another cause of the same outage.
    warnings: LogRateLimit,
    causes: LogRateLimit,
}

struct Server {
    url: Url,
    failures: u32,
    failed_at: Option<Instant>,
    fault: String,
    backoff: Backoff,
    retry_at: Instant,
    avoided_until: Instant,
}

impl Servers {
    pub fn new(settings: &Store, status: &Rc<Status>) -> Self {
        let now = Instant::now();
        let server = |url: &Url| Server {
            url: url.clone(),
            failures: 0,
            failed_at: None,
            fault: String::new(),
            backoff: RETRY,
            retry_at: now,
            avoided_until: now,
        };
        Servers {
            transport: Rc::new(Transport::new(status, Medium::Tcp, settings.tls.as_ref())),
            servers: settings.urls.iter().map(server).collect(),
            announced: Some(0),
            current: 0,
            warnings: LogRateLimit::new(20, LOG_PERIOD),
            causes: LogRateLimit::new(3, LOG_PERIOD),
        }
    }

    pub fn url(&self, server: usize) -> &Url {
        &self.servers[server].url
    }

    /// The first that is due. One that is failing gets a single request at a time.
    pub fn choose(&self, is_busy: impl Fn(usize) -> bool) -> Option<usize> {
        let (now, any_works) = (Instant::now(), self.servers.iter().any(|server| server.failures == 0));
        let is_due = |server: &Server| server.retry_at <= now && (server.avoided_until <= now || !any_works);
        let is_free = |(index, server): &(usize, &Server)| is_due(server) && (server.failures == 0 || !is_busy(*index));
        self.servers.iter().enumerate().find(is_free).map(|(index, _)| index)
    }

    pub fn note_success(&mut self, index: usize) {
        let server = &mut self.servers[index];
        (server.failures, server.backoff, server.avoided_until) = (0, RETRY, Instant::now());
        let is_earlier_working = self.servers[..index].iter().any(|earlier| earlier.failures == 0);
        self.current = if is_earlier_working { self.current } else { index };
    }

    /// `began` is when the request did. `asked` is the delay that the server has asked for.
    pub fn note_failure(&mut self, index: usize, began: Instant, fault: &str, asked: Option<Duration>) {
        let (server, now) = (&mut self.servers[index], Instant::now());
        // Requests that were under way together count as one.
        if server.failures == 0 || server.failed_at.is_none_or(|at| at <= began) {
            (server.failures, server.failed_at) = (server.failures.saturating_add(1), Some(now));
            server.backoff.fail();
        }
        // It has said that nothing will be delivered for a while.
        server.failures = server.failures.max(if asked > Some(LONG_DELAY) { OUTAGE } else { 0 });
        // The hosts of a fleet are not to come back all at once.
        let own = server.backoff.until().map_or(Duration::ZERO, |at| at - now).mul_f64(0.5 + fastrand::f64() / 2.0);
        server.retry_at = server.retry_at.max(now + own.max(asked.unwrap_or_default()));
        server.avoided_until = now + LONGEST_AVOIDANCE.min((now - began) * AVOIDANCE);
        server.fault = format!("{}: {fault}", server.url);
    }

    pub fn retry_now(&mut self) {
        for server in &mut self.servers {
            (server.backoff, server.retry_at, server.avoided_until) = (RETRY, Instant::now(), Instant::now());
        }
    }

    pub fn is_reachable(&self) -> bool {
        self.servers.iter().any(|server| server.failures < OUTAGE)
    }

    pub fn register(&self, poll: &mut PollSet) {
        self.transport.register(poll);
        let times = self.servers.iter().map(|server| server.retry_at);
        times.filter(|at| *at > Instant::now()).for_each(|at| poll.until(at));
    }

    /// `obstacle` keeps every request from being made.
    pub fn report(&mut self, obstacle: Option<String>) {
        let status @ Status { output, .. } = &*self.transport.status;
        let faults = |servers: &[Server]| Vec::from_iter(servers.iter().map(|server| &*server.fault)).join("; ");
        let message = if obstacle.is_some() || !self.is_reachable() {
            let (was_down, faults) = (self.announced.take().is_none(), faults(&self.servers));
            let is_news = status.set(OutputState::Unreachable, obstacle.clone().or(Some(faults.clone())));
            // A server's words can differ in every answer.
            let is_news = is_news && obstacle.is_none() && (!was_down || self.causes.allows(None));
            is_news.then(|| format!("cannot deliver to {faults}; its records wait, and it is tried again"))
        } else if self.announced.replace(self.current) != Some(self.current) {
            let url = self.url(self.current);
            let message = match &self.servers[..self.current] {
                [] => format!("delivering to {url} again"),
                earlier => format!("failing over to {url}: cannot deliver to {}", faults(earlier)),
            };
            status.set(OutputState::Ok, (self.servers.len() > 1).then(|| message.clone()));
            Some(message)
        } else {
            None
        };
        if let Some(message) = message.filter(|_| self.warnings.allows(None)) {
            tracing::warn!("output {output}: {message}");
        }
    }
}
