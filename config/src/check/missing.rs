//! What a config needs and the machine lacks. The plan goes on without it, and never grants more in its place.

use std::fmt;

use super::accounts::Accounts;
use super::recovery::forget_inputs;
use super::uid_ranges;
use crate::error::Error;
use crate::written::{Config, Id};

/// An account, file, drop-in or time zone that a config names, and that cannot be had just now.
#[derive(Clone, Debug)]
pub struct Missing {
    pub(crate) error: Error,
    pub(crate) consequence: &'static str,
}

/// What is missing, who needs it, and what the plan does without it.
impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let [table, _, pool, ..] = self.error.keys()
            && table == "pools"
        {
            write!(f, "pool {pool:?}: ")?;
        }
        let fault = if self.error.position().is_some() { self.error.summary() } else { self.error.title() };
        write!(f, "{fault}{}{}", ringlog_plan::FOR_NOW, self.consequence)
    }
}

/// The config, less the tenants' accounts and the time zones that are missing.
pub(super) fn leave_out(accounts: &Accounts, config: &Config, missing: &mut Vec<Missing>) -> Config {
    let (mut config, mut closed_sockets) = (config.clone(), Vec::new());
    config.tenants.retain(|name, tenant| {
        let is_missing = |user: &mut Id| {
            matches!(user, Id::Name(_)) && uid_ranges::parse(user).is_none() && accounts.uid(user).is_err()
        };
        let gone: Vec<Id> = tenant.uids.extract_if(.., is_missing).collect();
        // A tenant with no uids would have a socket that is open to everyone.
        let stays = gone.is_empty() || !tenant.uids.is_empty();
        let consequence = if stays { "the tenant has its other uids" } else { "the tenant is left out" };
        for user in gone {
            let error = super::accounts::no_such("user", &user).at(&["tenants", name, "uids"]);
            missing.push(Missing { error, consequence });
        }
        if stays {
            // The checks of its socket close it to the group.
            drop(accounts.ownership(&None, &tenant.group, crate::written::Mode(0)));
            missing.extend(accounts.take_missing(&["tenants", name]));
        } else if tenant.socket.is_some() {
            closed_sockets.push(format!("tenant-{name}"));
        }
        stays
    });
    forget_inputs(&mut config, |name| closed_sockets.iter().any(|closed| closed == name));
    for (name, input) in &mut config.inputs {
        let zone = &mut input.options_mut().timezone;
        // An offset is right or wrong on every machine.
        let named = zone.as_deref().filter(|zone| zone.starts_with(char::is_alphabetic));
        if let Some(Err(error)) = named.map(ringlog_syslog::time_zone) {
            let error = Error::from(error).at(&["inputs", name, "timezone"]);
            missing.push(Missing { error, consequence: "times are read in this machine's zone" });
            *zone = None;
        }
    }
    config
}
