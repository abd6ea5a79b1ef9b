//! Facilities, severities and their names.

use std::str::FromStr;

use crate::setting::{SettingError, format_as, refusal, serde_as_text};

#[rustfmt::skip]
const FACILITY_NAMES: [&str; Facility::COUNT] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news",
    "uucp", "cron", "authpriv", "ftp", "ntp", "audit", "alert", "clock",
    "local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
    "mark",
    "extra0", "extra1", "extra2", "extra3", "extra4", "extra5", "extra6", "extra7",
    "extra8", "extra9", "extra10", "extra11", "extra12", "extra13", "extra14", "extra15",
    "extra16", "extra17", "extra18", "extra19", "extra20", "extra21", "extra22", "extra23",
    "extra24", "extra25", "extra26", "extra27", "extra28", "extra29", "extra30", "extra31",
];
const FACILITY_ALIASES: [(&str, u8); 6] =
    [("kernel", 0), ("security", 4), ("logaudit", 13), ("logalert", 14), ("console", 14), ("cron2", 15)];
const STANDARD_FACILITIES: u8 = 24;

const SEVERITY_NAMES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];
const SEVERITY_ALIASES: [(&str, u8); 6] =
    [("panic", 0), ("emergency", 0), ("critical", 2), ("error", 3), ("warn", 4), ("informational", 6)];

/// Where a message comes from: one of the 24 standard facilities, `mark`, or `extra0` to `extra31`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Facility(u8);

impl Facility {
    pub const KERN: Self = Self(0);
    pub const USER: Self = Self(1);
    pub const DAEMON: Self = Self(3);
    pub const AUTH: Self = Self(4);
    pub const SYSLOG: Self = Self(5);
    pub const AUTHPRIV: Self = Self(10);
    /// The daemon's periodic marks. A selector's `*` does not cover it.
    pub const MARK: Self = Self(24);
    pub(crate) const COUNT: usize = 57;

    /// Every facility, the standard ones first.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    /// The standard facility with this code, 0 to 23.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        (code < STANDARD_FACILITIES).then_some(Self(code))
    }

    /// The code on the wire, where `mark` goes as `syslog` and the extra facilities as `user`.
    #[inline]
    pub fn code(self) -> u8 {
        match self {
            Self(code @ ..STANDARD_FACILITIES) => code,
            Self::MARK => Self::SYSLOG.0,
            _ => Self::USER.0,
        }
    }

    pub fn name(self) -> &'static str {
        FACILITY_NAMES[usize::from(self.0)]
    }

    #[inline]
    pub(crate) fn from_index(index: u8) -> Option<Self> {
        (usize::from(index) < Self::COUNT).then_some(Self(index))
    }

    /// A number below [`Self::COUNT`] that, unlike the code, tells every facility apart.
    #[inline]
    pub(crate) const fn index(self) -> u8 {
        self.0
    }
}

/// How urgent a message is. The most urgent, `emerg`, sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Severity(u8);

impl Severity {
    pub const EMERG: Self = Self(0);
    pub const ALERT: Self = Self(1);
    pub const CRIT: Self = Self(2);
    pub const ERR: Self = Self(3);
    pub const WARNING: Self = Self(4);
    pub const NOTICE: Self = Self(5);
    pub const INFO: Self = Self(6);
    pub const DEBUG: Self = Self(7);

    /// Every severity, the most urgent first.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..8).map(Self)
    }

    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        (code < 8).then_some(Self(code))
    }

    #[inline]
    pub fn code(self) -> u8 {
        self.0
    }

    pub fn name(self) -> &'static str {
        SEVERITY_NAMES[usize::from(self.0)]
    }
}

/// A facility and a severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Priority {
    pub facility: Facility,
    pub severity: Severity,
}

impl Priority {
    /// The priority of a PRI value, 0 to 191.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        Some(Self { facility: Facility::from_code(code >> 3)?, severity: Severity(code & 7) })
    }

    /// The PRI value on the wire.
    #[inline]
    pub fn code(self) -> u8 {
        self.facility.code() << 3 | self.severity.0
    }

    /// A number that, unlike the code, tells every facility apart.
    #[inline]
    pub fn index(self) -> u16 {
        u16::from(self.facility.0) << 3 | u16::from(self.severity.0)
    }

    #[inline]
    pub fn from_index(index: u16) -> Option<Self> {
        let facility = Facility::from_index(u8::try_from(index >> 3).ok()?)?;
        Some(Self { facility, severity: Severity(index as u8 & 7) })
    }
}

/// `user.notice`, which RFC 3164 gives a message that has no priority.
impl Default for Priority {
    fn default() -> Self {
        Self { facility: Facility::USER, severity: Severity::NOTICE }
    }
}

fn look_up(text: &str, names: &[&str], aliases: &[(&str, u8)]) -> Option<u8> {
    let mut known = names.iter().copied().zip(0..).chain(aliases.iter().copied());
    known.find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, index)| index)
}

impl FromStr for Facility {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let named = look_up(text, &FACILITY_NAMES, &FACILITY_ALIASES).map(Self);
        named.or_else(|| Self::from_code(text.parse().ok()?)).ok_or_else(|| {
            let common = FACILITY_NAMES[..16].join(", ");
            refusal!("unknown facility {text:?}; use one of {common}, local0 to local7, mark, extra0 to extra31")
        })
    }
}

impl FromStr for Severity {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let named = look_up(text, &SEVERITY_NAMES, &SEVERITY_ALIASES).map(Self);
        named
            .or_else(|| Self::from_code(text.parse().ok()?))
            .ok_or_else(|| refusal!("unknown severity {text:?}; use one of {}", SEVERITY_NAMES.join(", ")))
    }
}

format_as!(Facility: Display, Debug => |facility| facility.name());
format_as!(Severity: Display, Debug => |severity| severity.name());
format_as!(Priority: Display => |priority| format_args!("{}.{}", priority.facility, priority.severity));
serde_as_text!(Facility, "a facility in quotes, such as \"local0\"");
serde_as_text!(Severity, "a severity in quotes, such as \"warning\"");
