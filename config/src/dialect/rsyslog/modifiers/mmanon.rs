//! mmanon's parameters.

use ringlog_syslog::{Mask, MaskMode, Scrub};

use super::character;
use crate::dialect::Translation;
use crate::dialect::rsyslog::params::{Param, Params};
use crate::error::Result;

/// It is random, and the same for every worker and after every reload.
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

pub(super) fn read(params: &Params, translation: &mut Translation) -> Result<Scrub> {
    // Where both are given, the older name counts.
    let older_or =
        |older, newer| if params.get(newer).is_none() || params.get(older).is_some() { older } else { newer };
    let with = character(params, older_or("replacementChar", "ipv4.replaceChar"), "x")?;
    let mut mask = |kind: &str, mode: &str, usual: u32, most: u32| -> Result<Mask> {
        let mode = match params.get(mode).map(|param| (param, param.text())) {
            None | Some((_, "zero")) => MaskMode::Zero,
            Some((_, "simple" | "rewrite")) if kind == "ipv4" => MaskMode::Overwrite(with),
            Some((_, "random")) => MaskMode::Random,
            Some((param, "random-consistent")) => MaskMode::Keyed(key(param, translation)?),
            Some((param, _)) => {
                return Err(param.bad_value("write zero, random, random-consistent or, for IPv4, simple"));
            }
        };
        let name = format!("{kind}.bits");
        let given = params.parsed(&name, "write a number from 1 up")?.map_or(usual, std::num::NonZero::get);
        let bits = given.min(most).next_multiple_of(if matches!(mode, MaskMode::Overwrite(_)) { 8 } else { 1 });
        if bits != given {
            params.note(&name, &format!("{bits} bits are hidden, as in rsyslog"), translation);
        }
        let is_enabled = params.switch(&format!("{kind}.enable"))? != Some(false);
        Ok(Mask { bits: if is_enabled { bits as u8 } else { 0 }, mode })
    };
    Ok(Scrub::Addresses {
        ipv4: mask("ipv4", older_or("mode", "ipv4.mode"), 16, 32)?,
        ipv6: mask("ipv6", "ipv6.anonMode", 96, 128)?,
        embedded: mask("embeddedIpv4", "embeddedIpv4.anonMode", 96, 128)?,
    })
}

/// rsyslog remembers each address, which workers cannot share and a replay would not find again.
fn key(param: &Param, translation: &mut Translation) -> Result<String> {
    let hint = "convert the config to RON, and give `Keyed` a secret of your own";
    let id = std::fs::read(BOOT_ID).or_else(|_| translation.opener.bytes(BOOT_ID.as_ref(), 64));
    let id = id.map_err(|why| param.origin.refuse(format!("cannot read {BOOT_ID} for a key: {why}"), hint))?;
    let note = "addresses are hashed with the kernel's boot ID, which local users can read; to prevent that";
    translation.note(&param.origin, format_args!("`{}`: {note}, {hint}", param.spelling));
    Ok(String::from_utf8_lossy(&id).trim().to_owned())
}
