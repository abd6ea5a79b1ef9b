//! The parts of a record that filters test and templates write.

use serde::{Deserialize, Serialize};

/// One part of a record, as text. A part that the record lacks is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Field {
    /// The message's own time, in RFC 3339.
    Time,
    Received,
    /// The PRI number.
    Pri,
    /// `mail.err`.
    PriText,
    Facility,
    FacilityCode,
    Severity,
    SeverityCode,
    Host,
    App,
    /// The process id that the message claims.
    Pid,
    Msgid,
    /// All structured data, as written.
    StructuredData,
    /// One parameter of the structured data: the element's id and the parameter's name.
    Sd(String, String),
    Msg,
    /// `true` or `false`.
    Truncated,
    Input,
    /// The sender's address.
    Peer,
    /// The kernel's credentials, as `pid=1 uid=2 gid=3`.
    Sender,
    Uid,
    Gid,
    SenderPid,
    Tenant,
    PeerName,
    File,
    /// The bytes as received.
    Raw,
    /// `true` unless the message came over the network, and then `false`.
    Local,
    /// `1` for an RFC 5424 message, or else `0`.
    Version,
    /// rsyslog's `syslogtag`: the tag as written, such as `sshd[812]:`.
    Tag,
    /// rsyslog's `programname`: the app up to its first `/`.
    Program,
    /// rsyslog's `msg`: with the space that followed the tag.
    SpacedMsg,
    /// rsyslog's `fromhost`: the peer's looked-up name or its address, or this machine's name.
    FromHost,
    /// rsyslog's `fromhost-ip`: the peer's address, or 127.0.0.1.
    FromHostIp,
    /// `true` where an input's `prove_auth` has established that root or a setuid program sent it, or else `false`.
    Proven,
}

/// Each field's name in a template.
pub(crate) const FIELD_NAMES: [(&str, Field); 33] = [
    ("time", Field::Time),
    ("received", Field::Received),
    ("pri", Field::Pri),
    ("pri_text", Field::PriText),
    ("facility", Field::Facility),
    ("facility_code", Field::FacilityCode),
    ("severity", Field::Severity),
    ("severity_code", Field::SeverityCode),
    ("host", Field::Host),
    ("app", Field::App),
    ("pid", Field::Pid),
    ("msgid", Field::Msgid),
    ("sd", Field::StructuredData),
    ("msg", Field::Msg),
    ("truncated", Field::Truncated),
    ("input", Field::Input),
    ("peer", Field::Peer),
    ("sender", Field::Sender),
    ("uid", Field::Uid),
    ("gid", Field::Gid),
    ("sender_pid", Field::SenderPid),
    ("tenant", Field::Tenant),
    ("peer_name", Field::PeerName),
    ("file", Field::File),
    ("raw", Field::Raw),
    ("local", Field::Local),
    ("version", Field::Version),
    ("tag", Field::Tag),
    ("program", Field::Program),
    ("spaced_msg", Field::SpacedMsg),
    ("from_host", Field::FromHost),
    ("from_host_ip", Field::FromHostIp),
    ("proven", Field::Proven),
];
