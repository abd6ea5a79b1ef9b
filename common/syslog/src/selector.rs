//! Classic selectors such as `*.info;mail.none`, compiled to one severity mask for each facility.

use std::fmt;
use std::str::FromStr;

use crate::priority::{Facility, Priority, Severity};
use crate::setting::{SettingError, format_as, refusal, serde_as_text};

const EVERY_SEVERITY: u8 = 0xff;

/// A set of priorities.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Selector {
    /// Indexed by facility; bit n stands for the severity with code n.
    masks: [u8; Facility::COUNT],
}

impl Selector {
    pub const NONE: Self = Self { masks: [0; Facility::COUNT] };
    /// `*.*`: everything but `mark`.
    pub const ALL: Self = {
        let mut masks = [EVERY_SEVERITY; Facility::COUNT];
        masks[Facility::MARK.index() as usize] = 0;
        Self { masks }
    };

    /// The priorities for which `wanted` holds.
    pub fn from_fn(mut wanted: impl FnMut(Priority) -> bool) -> Self {
        let mut selector = Self::NONE;
        for facility in Facility::all() {
            for severity in Severity::all().filter(|&severity| wanted(Priority { facility, severity })) {
                selector.masks[usize::from(facility.index())] |= 1 << severity.code();
            }
        }
        selector
    }

    #[inline]
    pub fn matches(&self, priority: Priority) -> bool {
        self.mask(priority.facility) >> priority.severity.code() & 1 == 1
    }

    pub fn union(&self, other: &Self) -> Self {
        Self { masks: std::array::from_fn(|index| self.masks[index] | other.masks[index]) }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self { masks: std::array::from_fn(|index| self.masks[index] & other.masks[index]) }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::NONE
    }

    #[inline]
    fn mask(&self, facility: Facility) -> u8 {
        self.masks[usize::from(facility.index())]
    }

    /// Applies the first `facilities.severity` of `text` and returns what follows it.
    fn apply_first<'a>(&mut self, text: &'a str) -> Result<&'a str, SettingError> {
        let (facilities, rest) = text.split_once('.').filter(|(names, _)| !names.contains(';')).ok_or_else(|| {
            let part = text.split(';').next().unwrap_or(text);
            refusal!("{part:?} has no severity; write facility.severity, such as \"mail.info\" or \"mail.*\"")
        })?;
        let (severity, rest) = rest.split_once([';', ',']).unwrap_or((rest, ""));
        let (added, removed) = parse_severities(severity.trim())?;
        let mut names = facilities.split(',').map(str::trim).filter(|name| !name.is_empty()).peekable();
        names.peek().ok_or_else(|| refusal!("no facility stands before \".{severity}\"; use \"*\" for all"))?;
        for name in names {
            let only = if name == "*" { None } else { Some(parse_facility(name)?) };
            for facility in Facility::all().filter(|&each| only.map_or(each != Facility::MARK, |one| one == each)) {
                self.masks[usize::from(facility.index())] = (self.mask(facility) | added) & !removed;
            }
        }
        Ok(rest)
    }
}

/// In a selector a number is the constant of `<syslog.h>`, eight times the code, as in sysklogd.
fn parse_facility(name: &str) -> Result<Facility, SettingError> {
    match name.parse::<u8>() {
        Ok(number) => Facility::from_code(number >> 3)
            .ok_or_else(|| refusal!("facility {number} is past local7, which is 184; use a name")),
        Err(_) => name.parse(),
    }
}

/// The bits that the part after the dot adds to a facility's mask, and those that it removes.
fn parse_severities(text: &str) -> Result<(u8, u8), SettingError> {
    let (negated, text) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest));
    let (single, name) = text.strip_prefix('=').map_or((false, text), |rest| (true, rest));
    let (added, removed) = match name {
        "*" => (EVERY_SEVERITY, 0),
        _ if name.eq_ignore_ascii_case("none") => (0, EVERY_SEVERITY),
        _ if single => (1 << name.parse::<Severity>()?.code(), 0),
        _ => (up_to(name.parse()?), 0),
    };
    Ok(if negated { (removed, added) } else { (added, removed) })
}

/// The mask of `severity` and all that are more urgent.
fn up_to(severity: Severity) -> u8 {
    EVERY_SEVERITY >> (7 - severity.code())
}

/// The shortest list of severity parts that turns the mask `from` into `to`.
fn steps(from: u8, to: u8) -> Vec<String> {
    let singles = |from: u8| {
        Severity::all()
            .filter(move |each| (from ^ to) >> each.code() & 1 == 1)
            .map(move |each| if to >> each.code() & 1 == 1 { format!("={each}") } else { format!("!={each}") })
    };
    let mut openings = vec![(None, from), (Some("none".to_owned()), 0), (Some("*".to_owned()), EVERY_SEVERITY)];
    for each in Severity::all() {
        openings.push((Some(each.to_string()), from | up_to(each)));
        openings.push((Some(format!("!{each}")), from & !up_to(each)));
    }
    let lists = openings.into_iter().map(|(first, mask)| first.into_iter().chain(singles(mask)).collect::<Vec<_>>());
    lists.min_by_key(|list| (list.len(), list.concat().len())).unwrap_or_default()
}

impl Default for Selector {
    fn default() -> Self {
        Self::ALL
    }
}

impl FromStr for Selector {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let is_separator = |c: char| c == ';' || c == ',' || c.is_whitespace();
        let mut selector = Self::NONE;
        let mut rest = text.trim_start_matches(is_separator);
        if rest.is_empty() {
            return Err(refusal!("the selector is empty; use \"*.*\" for everything"));
        }
        while !rest.is_empty() {
            rest = selector.apply_first(rest).map_err(|why| refusal!("in selector {text:?}: {why}"))?;
            rest = rest.trim_start_matches(is_separator);
        }
        Ok(selector)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // `*` stands for the mask that most facilities have.
        let count = |mask: &u8| self.masks.iter().filter(|other| *other == mask).count();
        let common = self.masks.into_iter().max_by_key(count).unwrap_or(0);
        let mut groups = vec![(vec!["*"], steps(0, common))];
        for facility in Facility::all() {
            let from = if facility == Facility::MARK { 0 } else { common };
            if from == self.mask(facility) {
                continue;
            }
            let needed = steps(from, self.mask(facility));
            match groups[1..].iter_mut().find(|(_, steps)| *steps == needed) {
                Some((names, _)) => names.push(facility.name()),
                None => groups.push((vec![facility.name()], needed)),
            }
        }
        let parts: Vec<String> = groups
            .iter()
            .flat_map(|(names, steps)| steps.iter().map(move |step| format!("{}.{step}", names.join(","))))
            .collect();
        if parts.is_empty() { f.pad("*.none") } else { f.pad(&parts.join(";")) }
    }
}

format_as!(Selector: Debug => |selector| format_args!("Selector({selector})"));
serde_as_text!(Selector, "a selector in quotes, such as \"*.info;mail.none\"");
