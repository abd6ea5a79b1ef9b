//! The parts of a record that filters test and templates write.

use serde::{Deserialize, Serialize};

use crate::fields::{FieldPath, Kind};
use crate::setting::named_variants;

named_variants! {
    FIELD_NAMES,
    /// One part of a record, as text. A part that the record lacks is empty.
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub enum Field {
        /// The message's own time, in RFC 3339.
        Time = "time",
        Received = "received",
        /// The PRI number.
        Pri = "pri",
        /// `mail.err`.
        PriText = "pri_text",
        Facility = "facility",
        FacilityCode = "facility_code",
        Severity = "severity",
        SeverityCode = "severity_code",
        Host = "host",
        App = "app",
        /// The process id that the message claims.
        Pid = "pid",
        Msgid = "msgid",
        /// All structured data, as written.
        StructuredData = "sd",
        /// One parameter of the structured data: the element's id and the parameter's name.
        Sd(String, String),
        Msg = "msg",
        /// `true` or `false`.
        Truncated = "truncated",
        Input = "input",
        /// The sender's address.
        Peer = "peer",
        /// The kernel's credentials, as `pid=1 uid=2 gid=3`.
        Sender = "sender",
        Uid = "uid",
        Gid = "gid",
        SenderPid = "sender_pid",
        Tenant = "tenant",
        PeerName = "peer_name",
        File = "file",
        /// The bytes as received.
        Raw = "raw",
        /// `true` unless the message came over the network, and then `false`.
        Local = "local",
        /// `1` for an RFC 5424 message, or else `0`.
        Version = "version",
        /// rsyslog's `syslogtag`: the tag as written, such as `sshd[812]:`.
        Tag = "tag",
        /// rsyslog's `programname`: the app up to its first `/`.
        Program = "program",
        /// rsyslog's `msg`: with the space that followed the tag.
        SpacedMsg = "spaced_msg",
        /// rsyslog's `fromhost`: the peer's looked-up name or its address, or this machine's name.
        FromHost = "from_host",
        /// rsyslog's `fromhost-ip`: the peer's address, or 127.0.0.1.
        FromHostIp = "from_host_ip",
        /// `true` where an input's `prove_auth` has established that root or a setuid program sent it, or else `false`.
        Proven = "proven",
        /// A named field or a variable. An object or array is its JSON.
        Named(FieldPath),
        /// `true` if the latest parse of the record succeeded, or else `false`.
        Parsed = "parsed",
        /// `true` if fields were left out for a limit, or else `false`.
        FieldsTruncated = "fields_truncated",
        /// rsyslog's `app-name`: the app of an RFC 5424 message, or else the program; `-` for none.
        AppName = "app_name",
        /// rsyslog's `procid`, `msgid` and `structured-data`, which are `-` where the record lacks them.
        PidOrNil = "pid_or_nil",
        MsgidOrNil = "msgid_or_nil",
        SdOrNil = "sd_or_nil",
        /// rsyslog's `rawmsg-after-pri`.
        RawAfterPri = "raw_after_pri",
        /// rsyslog's `parsesuccess`: `OK` or `FAIL`.
        ParseSuccess = "parse_success",
        /// 32 hexadecimal digits that depend on the message, and on how, when and from whom it came.
        Digest = "digest",
        /// syslog-ng's `MSGHDR`: the tag and what follows it up to the text, such as `sshd[812]: `.
        MsgHeader = "msg_header",
        /// syslog-ng's `LEGACY_MSGHDR`: the same, but only while it is the sender's own text.
        WrittenHeader = "written_header",
        /// 32 hexadecimal digits that no other message has, and that stay the same after a kill.
        Id = "id",
    }
}

impl Field {
    /// For one whose text is always a number or a boolean.
    pub(crate) fn fixed_kind(&self) -> Option<Kind> {
        use Field::*;
        match self {
            Pri | FacilityCode | SeverityCode | Uid | Gid | SenderPid | Version => Some(Kind::Number),
            Truncated | Local | Proven | Parsed | FieldsTruncated => Some(Kind::Bool),
            _ => None,
        }
    }
}
