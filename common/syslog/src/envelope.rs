//! What a reader knows of a message without parsing it. A sender can forge none of it.

use std::net::IpAddr;

/// The sending process, as the kernel reports it on a Unix socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub pid: u32,
    pub uid: u32,
    pub gid: u32,
}

/// How, when and from whom a run of messages arrived. An empty string means absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// The input's name.
    pub input: &'a str,
    /// Microseconds since the epoch. Parsing has no other clock.
    pub received: i64,
    pub peer: Option<IpAddr>,
    pub sender: Option<Credentials>,
    /// The reader has established that a privileged program sent it.
    pub proven: bool,
    pub tenant: &'a str,
    /// The name in the peer's verified TLS certificate.
    pub peer_name: &'a str,
    /// The path of the tailed file.
    pub file: &'a str,
}

/// An envelope's own copy, in buffers that are used again.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnedEnvelope {
    /// All but the texts.
    numbers: Envelope<'static>,
    texts: [String; 4],
}

impl OwnedEnvelope {
    pub fn copy_from(&mut self, envelope: &Envelope<'_>) {
        let Envelope { input, received, peer, sender, proven, tenant, peer_name, file } = *envelope;
        self.numbers = Envelope { received, peer, sender, proven, ..Envelope::default() };
        for (own, text) in self.texts.iter_mut().zip([input, tenant, peer_name, file]) {
            text.clone_into(own);
        }
    }

    #[inline]
    pub fn get(&self) -> Envelope<'_> {
        let [input, tenant, peer_name, file] = &self.texts;
        Envelope { input, tenant, peer_name, file, ..self.numbers }
    }

    /// Like `==`, but it calls no `memcmp` for the texts that are absent, which most are.
    #[inline]
    pub fn is(&self, envelope: &Envelope<'_>) -> bool {
        let Envelope { input, received, peer, sender, proven, tenant, peer_name, file } = *envelope;
        let same = |(own, text): (&String, &str)| own.len() == text.len() && (text.is_empty() || own == text);
        let own = &self.numbers;
        (received, peer, sender, proven) == (own.received, own.peer, own.sender, own.proven)
            && self.texts.iter().zip([input, tenant, peer_name, file]).all(same)
    }
}
