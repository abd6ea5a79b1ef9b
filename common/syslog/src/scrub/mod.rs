//! Changes to a record's text that no pattern can express: those of rsyslog's mmutf8fix, mmanon and mmrm1stspace.

mod addresses;
mod anonymize;

pub use anonymize::{Mask, MaskMode};
use serde::{Deserialize, Serialize};

use crate::character::Character;
use crate::setting::{SettingError, refusal};

/// What the action `Scrub` takes out of the text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Scrub {
    /// Puts this character in the place of each byte that is no part of valid UTF-8.
    InvalidUtf8(Character),
    /// Likewise for each byte that is not printable ASCII.
    Unprintable(Character),
    /// The space that a BSD message has after its tag.
    FirstSpace,
    /// The last bits of IP addresses.
    Addresses {
        #[serde(default = "Mask::zero::<16>")]
        ipv4: Mask,
        #[serde(default = "Mask::zero::<96>")]
        ipv6: Mask,
        /// IPv6 addresses that end like IPv4 ones, as in `::ffff:192.0.2.1`.
        #[serde(default = "Mask::zero::<96>")]
        embedded: Mask,
    },
}

impl Scrub {
    /// Checks what the types cannot.
    pub fn check(&self) -> Result<(), SettingError> {
        let Self::Addresses { ipv4, ipv6, embedded } = self else { return Ok(()) };
        let overwrites = |mask: &Mask| matches!(mask.mode, MaskMode::Overwrite(_));
        let has_short_key = |mask: &Mask| matches!(&mask.mode, MaskMode::Keyed(key) if key.len() < 16);
        if ipv4.bits > 32 || ipv6.bits > 128 || embedded.bits > 128 {
            Err(refusal!("an IPv4 address has 32 bits, and an IPv6 address 128; hide no more than that"))
        } else if overwrites(ipv6) || overwrites(embedded) || overwrites(ipv4) && ipv4.bits % 8 != 0 {
            Err(refusal!("Overwrite hides whole numbers of an IPv4 address; give it 8, 16, 24 or 32 bits, or use Zero"))
        } else if [ipv4, ipv6, embedded].into_iter().any(has_short_key) {
            Err(refusal!("whoever guesses the key can find the addresses; give Keyed at least 16 random characters"))
        } else {
            Ok(())
        }
    }

    /// Appends the scrubbed text.
    pub(crate) fn write(&self, text: &[u8], random: &mut dyn FnMut() -> u64, out: &mut Vec<u8>) {
        match self {
            Self::InvalidUtf8(with) => text.utf8_chunks().for_each(|chunk| {
                out.extend_from_slice(chunk.valid().as_bytes());
                out.extend(chunk.invalid().iter().map(|_| with.0));
            }),
            Self::Unprintable(with) => {
                out.extend(text.iter().map(|&byte| if matches!(byte, b' '..=b'~') { byte } else { with.0 }));
            }
            Self::FirstSpace => out.extend_from_slice(text.strip_prefix(b" ").unwrap_or(text)),
            Self::Addresses { ipv4, ipv6, embedded } => anonymize::write(text, [embedded, ipv4, ipv6], random, out),
        }
    }
}
