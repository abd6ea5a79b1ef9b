//! Other daemons' flags.

use std::ffi::OsString;

use super::Invocation;

/// None when the command line is ringlogd's own.
pub fn translate(_arguments: Vec<OsString>) -> Option<Invocation> {
    None
}
