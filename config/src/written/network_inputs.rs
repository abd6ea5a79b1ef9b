//! Inputs from the network: UDP, TCP and RELP.

use ringlog_syslog::Framing;

use super::input::input_section;
use super::{ByteRate, Interval, Rate, Size};
use crate::plan::TlsServer;

input_section! {
    UdpInput(listen: String) {
        receive_buffer: Option<Size>,
        allow: Vec<String>,
        rate: Option<Rate>,
        byte_rate: Option<ByteRate>,
    }
}

input_section! {
    /// For both `Tcp` and `Relp`.
    TcpInput(listen: String) {
        tls: Option<TlsServer>,
        framing: Framing,
        max_connections: Option<u32>,
        max_connections_per_peer: Option<u32>,
        idle_timeout: Option<Interval>,
        allow: Vec<String>,
        rate: Option<Rate>,
        byte_rate: Option<ByteRate>,
    }
}
