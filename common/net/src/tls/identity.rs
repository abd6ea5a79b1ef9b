//! The names in a client's certificate.

use ringlog_plan::TlsServer;
use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

/// The start of a subject's common name in DER: the object identifier 2.5.4.3.
const COMMON_NAME: &[u8] = &[0x06, 0x03, 0x55, 0x04, 0x03];
const MAX_NAME_BYTES: usize = 255;

/// Its DNS names and, if it has none or `always_common` is set, its common name.
pub(super) fn names(certificate: &CertificateDer, always_common: bool) -> Vec<String> {
    let Ok(parsed) = EndEntityCert::try_from(certificate) else { return Vec::new() };
    let mut names: Vec<String> = parsed.valid_dns_names().map(str::to_owned).collect();
    names.extend(common_name(parsed.subject()).filter(|_| always_common || names.is_empty()).map(str::to_owned));
    names
}

/// The first of its names that `client_names` allows. With no list, all are.
///
/// It goes into file names, so it is in lower case, and a wildcard's `*` is `_`.
pub fn verified_name(certificate: &CertificateDer, tls: &TlsServer) -> Option<String> {
    let allowed = &tls.client_names;
    let is_allowed = |name: &String| allowed.is_empty() || allowed.iter().any(|pattern| matches(pattern, name));
    let mut names = names(certificate, tls.match_common_name).into_iter().map(|name| name.to_ascii_lowercase());
    names.find(is_allowed).map(|name| name.replace('*', "_"))
}

/// A `*` stands for any text within one label.
fn matches(pattern: &str, name: &str) -> bool {
    let pattern = pattern.to_ascii_lowercase();
    let fits = |(wanted, label): (&str, &str)| match wanted.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => wanted == label,
    };
    pattern.split('.').count() == name.split('.').count() && pattern.split('.').zip(name.split('.')).all(fits)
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

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn wildcard_stays_within_its_label() {
        for pattern in ["web1.example.org", "*.EXAMPLE.org", "web*.example.org", "*1.example.org", "*.*.org"] {
            assert!(matches(pattern, "web1.example.org"), "{pattern}");
        }
        for pattern in ["*", "*.org", "web*.org", "db*.example.org", "web1*1.example.org", "*.*.*.org"] {
            assert!(!matches(pattern, "web1.example.org"), "{pattern}");
        }
    }
}
