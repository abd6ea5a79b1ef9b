//! The daemon's standard output as a destination.

use std::path::Path;

use ringlog_sys::sandbox::Ability;
use ringlog_syslog::Format;
use serde::{Deserialize, Serialize};

use super::{Checker, Endpoint, Needs, Placement, Profile, Target};
use crate::section::section;

section! {
    Stdout() {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StdoutTarget;

impl Target for StdoutTarget {
    type Written = Stdout;

    fn check<C: Checker>(_: &Stdout) -> Result<Self, C::Error> {
        Ok(StdoutTarget)
    }

    fn stable_name(_: &Stdout) -> String {
        "stdout".to_owned()
    }

    fn describe(&self) -> String {
        "Stdout".to_owned()
    }

    fn needs(&self) -> Needs<'_> {
        Needs::local(&[Ability::Converse])
    }

    fn profile(&self) -> Profile<'_> {
        let endpoint = Endpoint::Shared(Path::new("/dev/stdout"));
        Profile { default_format: Format::Rfc3339, placement: Placement::AnyProcess, endpoint, can_refuse: false }
    }
}
