//! The names in a client's certificate.

use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

/// The start of a subject's common name in DER: the object identifier 2.5.4.3.
const COMMON_NAME: &[u8] = &[0x06, 0x03, 0x55, 0x04, 0x03];
const MAX_NAME_BYTES: usize = 255;

/// Its DNS names or, where it has none, its common name.
pub(super) fn names(certificate: &CertificateDer) -> Vec<String> {
    let Ok(parsed) = EndEntityCert::try_from(certificate) else { return Vec::new() };
    let names: Vec<String> = parsed.valid_dns_names().map(str::to_owned).collect();
    if names.is_empty() { common_name(parsed.subject()).map(str::to_owned).into_iter().collect() } else { names }
}

/// The first of its names that is allowed. With no list, all are.
///
/// It goes into file names, so it is in lower case, and a wildcard's `*` is `_`.
pub fn verified_name(certificate: &CertificateDer, allowed: &[String]) -> Option<String> {
    let is_allowed = |name: &String| allowed.is_empty() || allowed.iter().any(|pattern| matches(pattern, name));
    names(certificate).into_iter().find(is_allowed).map(|name| name.to_ascii_lowercase().replace('*', "_"))
}

/// `*.` at the start of a pattern stands for one label.
fn matches(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix("*."), name.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest),
        _ => pattern.eq_ignore_ascii_case(name),
    }
}

/// A subject is a row of sets, each holding a sequence of an identifier and a value.
fn common_name(mut subject: &[u8]) -> Option<&str> {
    loop {
        let (set, rest) = split_element(subject)?;
        if let Some(value) = split_element(set)?.0.strip_prefix(COMMON_NAME) {
            let name = str::from_utf8(split_element(value)?.0).ok()?;
            return (name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control)).then_some(name);
        }
        subject = rest;
    }
}

/// The contents of the first DER element, and what follows it.
fn split_element(der: &[u8]) -> Option<(&[u8], &[u8])> {
    match *der.get(1..)? {
        [length @ ..=0x7f, ref rest @ ..] | [0x81, length, ref rest @ ..] => rest.split_at_checked(length.into()),
        [0x82, high, low, ref rest @ ..] => rest.split_at_checked(u16::from_be_bytes([high, low]).into()),
        _ => None,
    }
}
