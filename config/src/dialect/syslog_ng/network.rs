//! The network drivers of sources, and what they share with those of destinations.

use ringlog_syslog::HeaderForm;

use super::Compiler;
use super::options::{Named, Options, read};
use super::reading::Sender;
use super::tokens::keyword;
use crate::dialect::addresses;
use crate::error::Result;
use crate::written::{Input, InputOptions, TcpInput, UdpInput};

impl<'a> Compiler<'a> {
    pub fn listener(&mut self, call: &Options<'a>, endpoint: Endpoint, options: InputOptions) -> Result<Input> {
        call.no_values()?;
        let host = match (call.text("ip localip")?, endpoint.is_ipv6) {
            (None | Some(""), false) => "0.0.0.0",
            (None | Some(""), true) => "::",
            (Some("localhost"), is_ipv6) => {
                if is_ipv6 {
                    "::1"
                } else {
                    "127.0.0.1"
                }
            }
            (Some(address), _) => address,
        };
        let (listen, max_connections) =
            (addresses::join(host, &endpoint.port), read(call.get("max-connections"), Named::number)?);
        if host == "::" {
            self.translation.note(call.origin, "this receives only IPv6; for IPv4 too, add a driver for that");
        }
        if endpoint.is_udp {
            return Ok(Input::Udp(UdpInput { listen, options, ..UdpInput::default() }));
        }
        let tls = match call.get("tls") {
            None if endpoint.is_tls => return Err(call.origin.refuse("it has no certificate", "add `tls(...)`")),
            tls => tls.filter(|_| endpoint.is_tls).map(|tls| self.tls_server(tls)).transpose()?,
        };
        let mut tcp = TcpInput { listen, tls, max_connections, options, ..TcpInput::default() };
        if let Some(header) = endpoint.proxy_header {
            tcp.proxy_from = vec![if tcp.listen.starts_with('[') { "::/0" } else { "0.0.0.0/0" }.to_owned()];
            tcp.proxy_inside_tls = header == ProxyHeader::InsideTls;
            let note = "as in syslog-ng, any peer's PROXY header is believed, so whoever reaches this port can claim any \
                        address; in a RON config, `proxy_from` lists only your balancers";
            self.translation.note(call.origin, note);
        }
        Ok(Input::Tcp(tcp))
    }

    pub fn default_listeners(&mut self, call: &Options<'a>, source: &str) -> Result<Vec<Input>> {
        self.translation.note(call.origin, "no application's parser is run, and TLS is offered only with `tls()`");
        let mut options = self.input_options(call, Sender::Network, source)?;
        options.header_as_syslog_ng.iter_mut().for_each(|header| header.form = HeaderForm::Rfc5424);
        let mut inputs = Vec::new();
        for (name, default) in
            [("udp-port", "514"), ("tcp-port", "514"), ("rfc5424-tcp-port", "601"), ("rfc5424-tls-port", "6514")]
        {
            let (port, is_tls) = (call.text(name)?.unwrap_or(default).to_owned(), name.contains("tls"));
            if !is_tls || call.get("tls").is_some() {
                let endpoint = Endpoint { is_udp: name == "udp-port", is_tls, port, ..Endpoint::default() };
                inputs.push(self.listener(call, endpoint, options.clone())?);
            }
        }
        Ok(inputs)
    }
}

/// Where a source expects the header of the PROXY protocol.
#[derive(Clone, Copy, PartialEq)]
enum ProxyHeader {
    First,
    InsideTls,
}

#[derive(Default)]
pub(super) struct Endpoint {
    pub is_udp: bool,
    pub is_tls: bool,
    pub is_ipv6: bool,
    /// Each message on a stream has its length before it.
    pub is_framed: bool,
    pub port: String,
    proxy_header: Option<ProxyHeader>,
}

impl Endpoint {
    pub fn of_source(call: &Options) -> Result<Self> {
        let (transport, header) = match call.text("transport")?.map(keyword).as_deref() {
            Some("proxied-tcp") => ("tcp", ProxyHeader::First),
            Some("proxied-tls-passthrough") => ("tls", ProxyHeader::First),
            Some("proxied-tls") => ("tls", ProxyHeader::InsideTls),
            _ => return Self::of(call),
        };
        Ok(Endpoint { proxy_header: Some(header), ..Self::over(call, transport)? })
    }

    pub fn of(call: &Options) -> Result<Self> {
        let implied = if call.name.starts_with("udp") {
            "udp"
        } else if call.name.starts_with("tcp") && call.get("tls").is_some() {
            "tls"
        } else {
            "tcp"
        };
        Self::over(call, &call.text("transport")?.map_or(implied.to_owned(), keyword))
    }

    fn over(call: &Options, transport: &str) -> Result<Self> {
        if !["udp", "tcp", "tls", "text", "framed", "auto"].contains(&transport) {
            return Err(call
                .origin
                .refuse(format!("the transport `{transport}` is not supported"), "use udp, tcp or tls"));
        }
        let is_syslog = call.name == "syslog";
        let default = match transport {
            "tcp" if is_syslog => "601",
            "tls" if is_syslog => "6514",
            _ => addresses::SYSLOG_PORT,
        };
        Ok(Endpoint {
            is_udp: transport == "udp",
            is_tls: transport == "tls" || transport != "udp" && transport != "tcp" && call.get("tls").is_some(),
            is_ipv6: call.name.ends_with('6') || read(call.get("ip-protocol"), Named::number::<u8>)? == Some(6),
            is_framed: transport == "framed" || is_syslog && ["tcp", "tls"].contains(&transport),
            port: call.text("port localport destport")?.unwrap_or(default).to_owned(),
            proxy_header: None,
        })
    }
}
