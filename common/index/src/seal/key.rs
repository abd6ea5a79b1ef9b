//! Ed25519 keys. A private key is kept only in its file, and is overwritten there by its successor, which is its hash.
//!
//! ```text
//! | "RLSKEY01" | the 32 bytes of the private key |
//! ```

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::str::FromStr;

use ring::rand::{SecureRandom, SystemRandom};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use crate::invalid;

const FORMAT: &[u8; 8] = b"RLSKEY01";
const NEXT_KEY_CONTEXT: &str = "ringlogd seal key 1";
/// More than signing uses.
const STACK_BYTES: usize = 64 << 10;

pub(super) type Signature = [u8; 64];

/// A public key or a hash, which is written as 64 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Word(pub [u8; 32]);

impl Word {
    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(message, signature).is_ok()
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        blake3::Hash::from_bytes(self.0).fmt(f)
    }
}

impl FromStr for Word {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(text).map(|hash| Word(hash.into())).map_err(|_| "it is not 64 hexadecimal digits")
    }
}

impl From<Word> for String {
    fn from(word: Word) -> Self {
        word.to_string()
    }
}

impl TryFrom<String> for Word {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// It exists only on the stack, within [`with_key`].
pub(super) struct PrivateKey([u8; 32]);

impl PrivateKey {
    pub fn next(&self) -> PrivateKey {
        PrivateKey(blake3::derive_key(NEXT_KEY_CONTEXT, &self.0))
    }

    pub fn signer(&self) -> Signer {
        Signer(Ed25519KeyPair::from_seed_unchecked(&self.0).expect("any 32 bytes are a key"))
    }

    pub fn store(&self, file: &File) -> io::Result<()> {
        let mut stored = [0; 40];
        stored[..8].copy_from_slice(FORMAT);
        stored[8..].copy_from_slice(&self.0);
        file.write_all_at(&stored, 0)
    }
}

pub(super) struct Signer(Ed25519KeyPair);

impl Signer {
    pub fn public(&self) -> Word {
        Word(self.0.public_key().as_ref().try_into().expect("a public key has 32 bytes"))
    }

    pub fn sign(&self, message: &[u8]) -> Signature {
        self.0.sign(message).as_ref().try_into().expect("a signature has 64 bytes")
    }
}

/// Runs `job` with the key that comes `steps` after the one in the file.
pub(super) fn with_key<T>(file: &File, steps: u64, job: impl FnOnce(&PrivateKey) -> io::Result<T>) -> io::Result<T> {
    leaving_no_trace(|| {
        let mut stored = [0; 40];
        file.read_exact_at(&mut stored, 0).map_err(|_| invalid("its private key cannot be read"))?;
        let key = stored.strip_prefix(FORMAT).and_then(|key| key.try_into().ok());
        let key = PrivateKey(key.ok_or_else(|| invalid("its private key is damaged or from a later release"))?);
        job(&(0..steps).fold(key, |key, _| key.next()))
    })
}

/// Makes a first key.
pub(super) fn generate(file: &File) -> io::Result<()> {
    leaving_no_trace(|| {
        let mut key = PrivateKey([0; 32]);
        SystemRandom::new().fill(&mut key.0).map_err(|_| io::Error::other("the kernel gives no random bytes"))?;
        key.store(file)
    })
}

/// Root can read this process's memory, so a key must not stay in a part of the stack that is no longer used.
fn leaving_no_trace<T>(job: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn in_own_frame<T>(job: impl FnOnce() -> T) -> T {
        job()
    }
    let result = in_own_frame(job);
    zeroize::zeroize_stack::<STACK_BYTES>();
    result
}
