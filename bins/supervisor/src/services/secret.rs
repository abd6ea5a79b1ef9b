//! Keys, certificates and passwords. A child gets only those that its assignment names.

use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use ringlog_plan::{Destination, Source};

use super::{Granted, not_assigned};
use ringlog_ipc::Assignment;
use ringlog_sys::safe_path::SafePath;

pub fn open(assignment: &Assignment, path: &Path) -> Granted<()> {
    let mut named: Vec<Option<&PathBuf>> = Vec::new();
    for input in assignment.read_inputs() {
        if let Source::Tcp(listen) | Source::Relp(listen) = &input.source {
            named.extend(
                listen.tls.iter().flat_map(|tls| [Some(&tls.certificate), Some(&tls.key), tls.client_ca.as_ref()]),
            );
        }
    }
    for output in &assignment.outputs {
        let (tls, sasl) = match &output.to {
            Destination::Tcp(relay) | Destination::Relp(relay) => (&relay.tls, None),
            Destination::Kafka(kafka) => (&kafka.tls, kafka.sasl.as_ref()),
            _ => continue,
        };
        named.extend(tls.iter().flat_map(|tls| [tls.ca.as_ref(), tls.certificate.as_ref(), tls.key.as_ref()]));
        named.push(sasl.map(|sasl| &sasl.password_file));
    }
    if !named.into_iter().flatten().any(|named| named == path) {
        return Err(not_assigned());
    }
    Ok(((), vec![SafePath::find(path, None)?.open(OFlag::O_RDONLY, 0)?.into()]))
}
