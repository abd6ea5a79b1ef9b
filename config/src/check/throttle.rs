//! An output's throttle.

use ringlog_plan::Throttle;

use super::limits;
use crate::error::{Error, Result};
use crate::written::{self, Interval};

pub(super) fn check(&written::Throttle { every, within, interval, burst }: &written::Throttle) -> Result<Throttle> {
    let lacks =
        |key, needed| Err(Error::new(format!("`{key}` needs `{needed}`")).hint(format!("add `{needed}`")).at(&[key]));
    match (every, interval) {
        (None, _) if within.is_some() => lacks("within", "every"),
        (_, None) if burst.is_some() => lacks("burst", "interval"),
        (None, None) => Err(Error::new("this throttle limits nothing").hint("give it `every` or `interval`")),
        _ => Ok(Throttle {
            every: limits::RATE.or("every", every, 1)?,
            within: limits::THROTTLE.if_set("within", within)?.map(|Interval(time)| time),
            burst: limits::RATE.or("burst", burst, 1)?,
            interval: limits::THROTTLE.if_set("interval", interval)?.map(|Interval(time)| time),
        }),
    }
}
