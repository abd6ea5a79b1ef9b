//! An input's `listen`: an IP address and a port, and for IPv6 perhaps an interface.

use std::net::SocketAddr;

use crate::error::{Error, Result};

/// The kernel's `IFNAMSIZ`, less its NUL.
const MAX_INTERFACE_BYTES: usize = 15;

/// An interface that is given by name is returned apart, since its number is known only while it exists.
pub(super) fn address(text: &str) -> Result<(SocketAddr, Option<String>)> {
    let with_interface = || {
        let (address, rest) = text.trim().split_once('%')?;
        let (name, port) = rest.rsplit_once(']')?;
        let is_name = (1..=MAX_INTERFACE_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_graphic() && !b"/:".contains(&byte));
        Some((format!("{address}]{port}").parse().ok().filter(|_| is_name)?, Some(name.to_owned())))
    };
    text.trim().parse().ok().map(|address| (address, None)).or_else(with_interface).ok_or_else(|| {
        Error::new(format!("{text:?} is not an IP address and a port"))
            .hint("write \"127.0.0.1:514\", \"0.0.0.0:514\" or \"[::]:514\"; names are not looked up here")
            .at(&["listen"])
    })
}
