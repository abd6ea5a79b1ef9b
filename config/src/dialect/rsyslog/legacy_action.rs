//! An action in the legacy style, such as `-/var/log/mail;Name` or `@@(o)host:514`, as an object's parameters.

use super::params::Params;
use super::tokens;
use crate::dialect::{Scanner, addresses};
use crate::error::Result;

const KEYWORDS: [&str; 9] = ["action", "call", "continue", "foreach", "if", "reset", "set", "stop", "unset"];

/// Whether the rest of the line is the oldest form of `:omusrmsg:`, a bare list of users.
pub(super) fn is_user_list(scanner: &Scanner) -> bool {
    let mut ahead = scanner.clone();
    let users = ahead.take_while(|letter| letter.is_ascii_alphanumeric() || "_-,;".contains(letter));
    users.starts_with(|first: char| first.is_ascii_alphabetic())
        && !KEYWORDS.contains(&users.to_ascii_lowercase().as_str())
        && ahead.is_at_line_end()
}

pub(super) fn read(scanner: &mut Scanner, may_name_users: bool) -> Result<Params> {
    let (start, names_users) = (scanner.at, may_name_users && is_user_list(scanner));
    let mut target = scanner.take_while(|letter| !letter.is_whitespace() && letter != ';');
    while target.ends_with([',', '|', ':']) && !scanner.is_at_line_end() && scanner.peek() != Some(';') {
        target += &scanner.take_while(|letter| !letter.is_whitespace() && letter != ';');
    }
    let params = Params::new(&scanner.since(start));
    let mut params =
        if names_users { params.with("type", "omusrmsg").with("users", &target) } else { parse(&target, params)? };
    scanner.skip_spaces();
    if scanner.take(";") {
        scanner.skip_spaces();
        let template = tokens::name(scanner);
        params.origin = scanner.since(start);
        params = if template.is_empty() { params } else { params.with("template", &template) };
    }
    scanner.skip_spaces();
    if !matches!(scanner.peek(), Some('}' | '&')) {
        scanner.end_line()?;
    }
    Ok(params)
}

fn parse(target: &str, params: Params) -> Result<Params> {
    let refuse = |fault: &str, hint: &str| Err(params.origin.refuse(fault, hint));
    let unsynced = target.strip_prefix('-');
    let target = unsynced.unwrap_or(target);
    let file = |params: Params| match unsynced {
        Some(_) => params.with("type", "omfile").with("sync", "off"),
        None => params.with("type", "omfile"),
    };
    Ok(match target.split_at_checked(1).unwrap_or_default() {
        ("/" | ".", _) => file(params).with("file", target),
        ("?", template) => file(params).with("dynaFile", template),
        ("|", path) => params.with("type", "ompipe").with("pipe", path),
        ("*", "") => params.with("type", "omusrmsg").with("users", "*"),
        ("@", address) => forward(address, params),
        (":", rest) => match rest.split_once(':').unwrap_or((rest, "")) {
            ("omusrmsg", users) => params.with("type", "omusrmsg").with("users", users),
            ("omfile", path) if !path.starts_with(':') => return parse(path, params),
            ("ompipe", path) => params.with("type", "ompipe").with("pipe", path),
            ("omrelp", address) => with_address(params.with("type", "omrelp"), address),
            (module, _) => params.with("type", module),
        },
        ("$", channel) => file(params).with("channel", channel),
        ("", "") if target.is_empty() => {
            return refuse("an action is missing here", "remove the `;`, or put an action before it");
        }
        ("^", _) => return refuse("running a program for each message is not supported", "use omprog"),
        ("}", _) => return refuse("this `}` closes no block", "remove it"),
        ("&", _) => return refuse("this `&` follows no action", "move the action into the braces above, or remove it"),
        _ if unsynced.is_some() || target.starts_with(['!', '+']) => {
            let hint = "if this is a sysklogd config, use `--dialect sysklogd`";
            return refuse("rsyslog has no program or host blocks", hint);
        }
        _ => {
            let hint =
                "write a selector such as mail.info, or an action such as /path/to/file, @host or :omusrmsg:user";
            return refuse(&format!("{target:?} is neither a filter nor an action"), hint);
        }
    })
}

/// Starts after the first `@`.
fn forward(text: &str, params: Params) -> Params {
    let (protocol, text) = text.strip_prefix('@').map_or(("udp", text), |rest| ("tcp", rest));
    let (options, address) = text.strip_prefix('(').and_then(|rest| rest.split_once(')')).unwrap_or(("", text));
    let mut params = params.with("type", "omfwd").with("protocol", protocol);
    for option in options.split(',').filter(|option| !option.is_empty()) {
        params = match option.strip_prefix('z') {
            Some(level) => params.with("zipLevel", level),
            None if option == "o" => params.with("TCP_Framing", "octet-counted"),
            None => params.with(option, ""),
        };
    }
    with_address(params, address)
}

fn with_address(params: Params, address: &str) -> Params {
    let (host, port) = addresses::split(address);
    params.with("target", host).with("port", port)
}
