//! What each of syslog-ng's macros and names stands for.

use ringlog_syslog::{Facility, Field, FieldPath, Template};

use super::templates::Style;
use crate::error::{Error, Result};

/// The variables that hold the name of a message's source, its tags, each with a comma after it, and a regex's groups.
pub(super) const SOURCE: &str = "$source";
pub(super) const TAGS: &str = "$tags";
/// The path of the pipe that a message came through.
pub(super) const PIPE: &str = "$pipe";
pub(super) const MATCH: &str = "$match";
/// They count messages, or name what a record does not carry.
const UNSUPPORTED: &str = "SEQNUM RCPTID UNIQID RUNID HOSTID SYSUPTIME CONTEXT_ID _ * DESTIP DESTPORT PROTO MONTH_WEEK";
/// Where syslog-ng's names differ from ringlogd's.
const FACILITIES: [(&str, &str); 3] = [("audit", "security"), ("alert", "console"), ("clock", "solaris-cron")];
const MONTHS: &str = "January February March April May June July August September October November December";
const WEEKDAYS: &str = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday";

pub(super) fn facility(name: &str) -> Option<Facility> {
    let own = FACILITIES.iter().find(|(_, other)| other.eq_ignore_ascii_case(name)).map_or(name, |(own, _)| own);
    own.parse().ok().filter(|facility| *facility < Facility::MARK)
}

/// The field for a name that holds a value of its own, as opposed to a macro that is worked out.
pub(super) fn named(name: &str) -> Result<Field> {
    Ok(match name {
        "HOST" | "FULLHOST" => Field::Host,
        "PROGRAM" => Field::App,
        "PID" => Field::Pid,
        "MSGID" => Field::Msgid,
        "MSG" | "MESSAGE" | "MSGONLY" => Field::Msg,
        "MSGHDR" => Field::MsgHeader,
        "LEGACY_MSGHDR" => Field::WrittenHeader,
        "HOST_FROM" | "FULLHOST_FROM" => Field::FromHost,
        "SOURCEIP" => Field::FromHostIp,
        "SOURCE" => Field::Named(SOURCE.parse()?),
        "PRI" => Field::Pri,
        "FACILITY_NUM" => Field::FacilityCode,
        "LEVEL" | "PRIORITY" | "SEVERITY" => Field::Severity,
        "LEVEL_NUM" | "SEVERITY_NUM" => Field::SeverityCode,
        "SDATA" => Field::StructuredData,
        "RAWMSG" => Field::Raw,
        "FILE_NAME" => Field::File,
        ".unix.pid" => Field::SenderPid,
        ".unix.uid" => Field::Uid,
        ".unix.gid" => Field::Gid,
        ".tls.x509_cn" => Field::PeerName,
        _ if name.starts_with(".unix.") || name.starts_with(".tls.") || UNSUPPORTED.split(' ').any(|it| it == name) => {
            return Err(Error::new(format!("the macro `{name}` is not supported")).hint("remove it"));
        }
        _ if let Some((id, param)) = name.strip_prefix(".SDATA.").and_then(|rest| rest.rsplit_once('.')) => {
            Field::Sd(id.to_owned(), param.to_owned())
        }
        _ if let Ok(group) = name.parse::<u8>() => Field::Named(format!("{MATCH}.g{group}").parse()?),
        _ => Field::Named(flat(name.strip_prefix(".journald.").unwrap_or(name))?),
    })
}

/// syslog-ng's names do not nest, so a dot is a part of the name.
pub(super) fn flat(name: &str) -> Result<FieldPath> {
    let plain = name.chars().flat_map(|letter| "\\.$~".contains(letter).then_some('\\').into_iter().chain([letter]));
    if name.is_empty() {
        Err(Error::new("a name is empty").hint("give it one"))
    } else {
        Ok(plain.collect::<String>().parse()?)
    }
}

/// A template for a macro that is worked out, unless it needs an expression.
pub(super) fn worked_out(name: &str, style: &Style) -> Option<String> {
    match name {
        "FACILITY" => return Some(format!("{{facility:{}}}", map(FACILITIES))),
        "BSDTAG" => {
            let letters = map((0..24u8).map(|code| (code, char::from(b'A' + code))));
            return Some(format!("{{severity_code}}{{facility_code:{letters}}}"));
        }
        _ => {}
    }
    let (time, name) = match name.split_once('_') {
        Some(("R" | "C" | "P", name)) => ("received", name),
        Some(("S", name)) => ("time", name),
        _ => ("time", name),
    };
    let part = |options: &str| format!("{{{time}:{}{options}}}", style.zone);
    let digits = style.fraction_digits;
    let fraction =
        if digits == 0 { String::new() } else { format!(".{}", part(&format!("micros,21..{}", 20 + digits))) };
    let numbered = |form: &str, pairs: Vec<(String, String)>| part(&format!("{form},{}", map(pairs)));
    let hours =
        |text: fn(u8) -> String| numbered("hour", (0..24).map(|hour| (format!("{hour:02}"), text(hour))).collect());
    Some(match if name == "STAMP" { style.stamp } else { name } {
        "DATE" => part("rfc3164") + &fraction,
        "FULLDATE" => format!("{} {}{fraction}", part("year"), part("rfc3164")),
        "ISODATE" => format!("{}{fraction}{}", part("micros,..19"), part("offset")),
        "UNIXTIME" => part("unix") + &fraction,
        "YEAR" | "MONTH" | "DAY" | "HOUR" => part(&name.to_ascii_lowercase()),
        "MIN" => part("minute"),
        "SEC" => part("second"),
        "MSEC" => part("micros,21..23"),
        "USEC" => part("micros,21..26"),
        "YEAR_DAY" => part("ordinal"),
        "WEEK" => part("monday_week"),
        "ISOWEEK" => part("iso_week"),
        "TZ" | "TZOFFSET" => part("offset"),
        "MONTH_ABBREV" => part("rfc3164,..3"),
        "WEEKDAY" | "WEEK_DAY_ABBREV" => part("weekday_name"),
        "MONTH_NAME" => numbered("rfc3164,..3", MONTHS.split(' ').map(|it| (it[..3].into(), it.into())).collect()),
        "WEEK_DAY_NAME" => {
            numbered("weekday_name", WEEKDAYS.split(' ').map(|it| (it[..3].into(), it.into())).collect())
        }
        "WEEK_DAY" => numbered("weekday", (0..7).map(|day: u8| (day.to_string(), (day + 1).to_string())).collect()),
        "HOUR12" => hours(|hour| format!("{:02}", (hour + 11) % 12 + 1)),
        "AMPM" => hours(|hour| if hour < 12 { "AM" } else { "PM" }.to_owned()),
        _ => return None,
    })
}

fn map(pairs: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> String {
    let pair = |(from, to): (_, _)| {
        format!("map={}={}", Template::quoted(&ToString::to_string(&from)), Template::quoted(&ToString::to_string(&to)))
    };
    Vec::from_iter(pairs.into_iter().map(pair)).join(",")
}
