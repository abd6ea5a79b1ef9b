//! Tells local senders of their losses. A notice has its sender's envelope, so it goes to that sender's own file.

use std::collections::HashMap;
use std::rc::Rc;

use ringlog_plan::Tenant;
use ringlog_queue::Position;
use ringlog_syslog::{Credentials, Envelope, Facility, Message, Priority, Severity};

use super::losses::Cause;
use super::{Class, MAX_SENDERS, Pass};
use crate::feed::Feed;
use ringlog_sys::clock;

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
    pub fn add(&mut self, pass: &Pass, class: Class, cause: Cause) {
        let is_auth = class != Class::Ordinary;
        let Some(Credentials { uid, gid, .. }) = pass.credentials.filter(|_| pass.has_own_file || is_auth) else {
            return;
        };
        let subject = Subject { input: pass.input, uid, cause, is_auth };
        // Past the limit, the daemon's own summary is all that tells of the loss.
        if self.0.len() < MAX_SENDERS || self.0.contains_key(&subject) {
            self.0.entry(subject).or_insert_with(|| Notice { gid, tenant: pass.tenant.clone(), dropped: 0 }).dropped +=
                1;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A notice of lost auth lines is one itself, so that the auth log shows its gaps. It is proven, and no sender
    /// can get that for its tag.
    pub fn send(&mut self, input_names: &[String], feed: &mut Feed) {
        let (pid, received) = (std::process::id(), clock::now());
        feed.set_source(None);
        for (Subject { input, uid, cause, is_auth }, Notice { gid, tenant, dropped }) in self.0.drain() {
            let (facility, kind) = if is_auth { (Facility::AUTHPRIV, "auth ") } else { (Facility::SYSLOG, "") };
            let pri = Priority { facility, severity: Severity::WARNING }.code();
            let plural = if dropped == 1 { "" } else { "s" };
            let text = format!("<{pri}>ringlogd[{pid}]: {cause}: lost {dropped} {kind}message{plural} of uid {uid}");
            let envelope = Envelope {
                input: &input_names[input],
                received,
                sender: Some(Credentials { pid, uid, gid }),
                proven: is_auth,
                tenant: tenant.as_ref().map_or("", |tenant| &tenant.name),
                ..Envelope::default()
            };
            feed.begin_run(&envelope);
            feed.push(&envelope, Message { bytes: text.as_bytes(), truncated: false }, Position::default());
        }
        feed.flush();
    }
}
