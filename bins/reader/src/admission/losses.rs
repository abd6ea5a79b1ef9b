//! What each sender has lost, until it is summarised in the log. A local sender also gets a notice, which has that
//! sender's envelope and so goes to its own file.

use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_plan::Tenant;
use ringlog_queue::Position;
use ringlog_sys::clock;
use ringlog_syslog::{Credentials, Envelope, Facility, Message, Priority, Severity};

use super::{Class, MAX_SENDERS, Sender, SenderLimits};
use crate::downstream::Downstream;
use crate::input::InputState;

const SUMMARY_EVERY: Duration = Duration::from_secs(5);
const SENDERS_IN_A_SUMMARY: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cause {
    NotAllowed,
    OtherTenant,
    Rate,
    QueueBudget,
    Congestion,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Cause::NotAllowed => "not in `allow`",
            Cause::OtherTenant => "another tenant's socket",
            Cause::Rate => "rate limit",
            Cause::QueueBudget => "queue budget",
            Cause::Congestion => "full queue",
        })
    }
}

#[derive(Default)]
pub struct Losses {
    counts: HashMap<(Cause, Sender), u64>,
    notices: HashMap<Subject, Notice>,
    pub summary_at: Option<Instant>,
}

#[derive(PartialEq, Eq, Hash)]
struct Subject {
    input: usize,
    uid: u32,
    cause: Cause,
    is_auth: bool,
}

struct Notice {
    gid: u32,
    tenant: Option<Rc<Tenant>>,
    dropped: u64,
}

impl Losses {
    pub fn add(&mut self, limits: &SenderLimits, class: Class, cause: Cause, sender: Sender) {
        let (input, is_auth) = (limits.input, class != Class::Ordinary);
        let has_room = self.counts.len() < MAX_SENDERS || self.counts.contains_key(&(cause, sender));
        *self.counts.entry((cause, if has_room { sender } else { Sender::Others { input } })).or_default() += 1;
        self.summary_at.get_or_insert_with(|| Instant::now() + SUMMARY_EVERY);
        // A notice goes through the input, to which a stranger must add nothing.
        let gets_notice = (limits.has_own_file || is_auth) && limits.is_allowed;
        if let Some(Credentials { uid, gid, .. }) = limits.credentials.filter(|_| gets_notice) {
            let subject = Subject { input, uid, cause, is_auth };
            // Past the limit, the daemon's own summary is all that tells of the loss.
            if self.notices.len() < MAX_SENDERS || self.notices.contains_key(&subject) {
                let first = || Notice { gid, tenant: limits.tenant.clone(), dropped: 0 };
                self.notices.entry(subject).or_insert_with(first).dropped += 1;
            }
        }
    }

    /// Logs the losses since the last time, naming those who lost most.
    pub fn summarise(&mut self, describe: impl Fn(Sender) -> String) {
        let counts = std::mem::take(&mut self.counts);
        for cause in [Cause::NotAllowed, Cause::OtherTenant, Cause::Rate, Cause::QueueBudget, Cause::Congestion] {
            let mut losses: Vec<_> = counts.iter().filter(|(key, _)| key.0 == cause).collect();
            losses.sort_unstable_by_key(|(_, dropped)| std::cmp::Reverse(**dropped));
            let (named, rest) = losses.split_at(losses.len().min(SENDERS_IN_A_SUMMARY));
            for ((_, sender), dropped) in named {
                let messages = if **dropped == 1 { "message" } else { "messages" };
                tracing::warn!("{cause}: dropped {dropped} {messages} from {}", describe(*sender));
            }
            if !rest.is_empty() {
                let dropped: u64 = rest.iter().map(|(_, dropped)| **dropped).sum();
                tracing::warn!("{cause}: dropped {dropped} messages from {} other senders", rest.len());
            }
        }
    }

    /// Ends a summary. A notice of lost auth lines is one itself, so that the auth log shows its gaps. It is proven,
    /// and no sender can get that for its tag.
    pub fn send_notices(&mut self, inputs: &[Rc<InputState>], out: &mut Downstream) {
        // They must not use up the reserve of a congested queue, so they wait for the next summary.
        let must_wait = !self.notices.is_empty() && out.occupancy.quota().is_some();
        self.summary_at = must_wait.then(|| Instant::now() + SUMMARY_EVERY);
        if must_wait || self.notices.is_empty() {
            return;
        }
        let (pid, received) = (std::process::id(), clock::now());
        out.set_source(None);
        for (Subject { input, uid, cause, is_auth }, Notice { gid, tenant, dropped }) in self.notices.drain() {
            let (facility, kind) = if is_auth { (Facility::AUTHPRIV, "auth ") } else { (Facility::SYSLOG, "") };
            let pri = Priority { facility, severity: Severity::WARNING }.code();
            let plural = if dropped == 1 { "" } else { "s" };
            let text = format!("<{pri}>ringlogd[{pid}]: {cause}: lost {dropped} {kind}message{plural} of uid {uid}");
            let envelope = Envelope {
                input: &inputs[input].plan.name,
                received,
                sender: Some(Credentials { pid, uid, gid }),
                proven: is_auth,
                tenant: tenant.as_ref().map_or("", |tenant| &tenant.name),
                ..Envelope::default()
            };
            out.begin_run(&envelope);
            out.push(&envelope, Message { bytes: text.as_bytes(), truncated: false }, Position::default());
        }
        out.flush();
    }
}
