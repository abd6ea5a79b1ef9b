//! The types of field.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Type {
    Literal,
    Whitespace,
    Word,
    Alpha,
    Rest,
    CharTo,
    CharSep,
    StringTo,
    String,
    QuotedString,
    /// The older `quoted-string`, which drops its quotes.
    QuotedText,
    OpQuotedString,
    Number,
    Float,
    HexNumber,
    Ipv4,
    Ipv6,
    Mac48,
    DateRfc3164,
    DateRfc5424,
    DateIso,
    Time24,
    Time12,
    Duration,
    KernelTimestamp,
    Json,
    CeeSyslog,
    Cef,
    NameValueList,
    Iptables,
    V2Iptables,
}

/// With liblognorm's priorities.
#[rustfmt::skip]
pub(super) const TYPES: &[(&str, Type, u8)] = &[
    ("literal", Type::Literal, 4), ("whitespace", Type::Whitespace, 4), ("word", Type::Word, 32),
    ("alpha", Type::Alpha, 32), ("rest", Type::Rest, 255), ("char-to", Type::CharTo, 32), ("char-sep", Type::CharSep, 32),
    ("string-to", Type::StringTo, 32), ("string", Type::String, 32), ("quoted-string", Type::QuotedString, 64),
    ("op-quoted-string", Type::OpQuotedString, 64), ("number", Type::Number, 16), ("float", Type::Float, 16),
    ("hexnumber", Type::HexNumber, 16), ("ipv4", Type::Ipv4, 4), ("ipv6", Type::Ipv6, 4), ("mac48", Type::Mac48, 16),
    ("date-rfc3164", Type::DateRfc3164, 8), ("date-rfc5424", Type::DateRfc5424, 8), ("date-iso", Type::DateIso, 8),
    ("time-24hr", Type::Time24, 8), ("time-12hr", Type::Time12, 8), ("duration", Type::Duration, 16),
    ("kernel-timestamp", Type::KernelTimestamp, 16), ("json", Type::Json, 4), ("cee-syslog", Type::CeeSyslog, 4),
    ("cef", Type::Cef, 4), ("name-value-list", Type::NameValueList, 8), ("iptables", Type::Iptables, 4),
    ("v2-iptables", Type::V2Iptables, 4),
];
