//! The error for a value in a config that cannot be used.

/// A facility, selector, pattern, template or other setting that was refused. The text says why and what to try.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(pub(crate) String);

/// Builds a [`SettingError`] like `format!`.
macro_rules! refusal {
    ($($text:tt)*) => { $crate::error::SettingError(format!($($text)*)) };
}

pub(crate) use refusal;
