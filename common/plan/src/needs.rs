//! What a destination needs of the host. The sandbox and root's helpers allow it nothing else.

use std::path::Path;

use crate::{Destination, TlsClient};

#[derive(Default)]
pub struct Needs<'a> {
    /// The names that housekeeping looks up for it.
    pub hosts: Vec<&'a str>,
    pub tls: Option<&'a TlsClient>,
    pub password_file: Option<&'a Path>,
}

impl<'a> Needs<'a> {
    /// The keys, certificates and passwords that root opens for it.
    pub fn secret_files(&self) -> impl Iterator<Item = &'a Path> {
        let of_tls = self.tls.into_iter().flat_map(|tls| [&tls.ca, &tls.certificate, &tls.key]);
        of_tls.filter_map(Option::as_deref).chain(self.password_file)
    }
}

impl Destination {
    pub fn needs(&self) -> Needs<'_> {
        use Destination::*;
        match self {
            Udp(relay) | Tcp(relay) | Relp(relay) => Needs {
                hosts: relay.addresses.iter().map(|address| &*address.host).collect(),
                tls: relay.tls.as_ref(),
                password_file: None,
            },
            Kafka(kafka) => Needs {
                hosts: Vec::new(),
                tls: kafka.tls.as_ref(),
                password_file: kafka.sasl.as_ref().map(|sasl| &*sasl.password_file),
            },
            File(_) | Unix { .. } | UnixStream { .. } | Fifo { .. } | Tty { .. } | Notify { .. } | Program(_) => {
                Needs::default()
            }
        }
    }
}
