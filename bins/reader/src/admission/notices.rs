//! Tells local senders of their losses. A notice has its sender's envelope, so it goes to that sender's own file.

use std::collections::HashMap;
use std::rc::Rc;

use ringlog_plan::Tenant;
use ringlog_queue::Position;
use ringlog_sys::clock;
use ringlog_syslog::{Credentials, Envelope, Facility, Message, Priority, Severity};

use super::losses::Cause;
use super::{Class, MAX_SENDERS, SenderLimits};
use crate::downstream::Downstream;
use crate::input::InputState;

#[derive(Default)]
pub struct Notices(HashMap<Subject, Notice>);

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

impl Notices {
    pub fn add(&mut self, limits: &SenderLimits, class: Class, cause: Cause) {
        let is_auth = class != Class::Ordinary;
        let Some(Credentials { uid, gid, .. }) = limits.credentials.filter(|_| limits.has_own_file || is_auth) else {
            return;
        };
        let subject = Subject { input: limits.input, uid, cause, is_auth };
        // Past the limit, the daemon's own summary is all that tells of the loss.
        if self.0.len() < MAX_SENDERS || self.0.contains_key(&subject) {
            let first = || Notice { gid, tenant: limits.tenant.clone(), dropped: 0 };
            self.0.entry(subject).or_insert_with(first).dropped += 1;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A notice of lost auth lines is one itself, so that the auth log shows its gaps. It is proven, and no sender
    /// can get that for its tag.
    pub fn send(&mut self, inputs: &[Rc<InputState>], out: &mut Downstream) {
        let (pid, received) = (std::process::id(), clock::now());
        out.set_source(None);
        for (Subject { input, uid, cause, is_auth }, Notice { gid, tenant, dropped }) in self.0.drain() {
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
