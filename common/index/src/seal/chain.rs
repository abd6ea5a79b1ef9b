//! A chain of signed records in a file. Numbers are little-endian.
//!
//! ```text
//! chain:   | "RLSEAL01" | first public key | record | record | … | end |
//! record:  | length u32 | body | next public key | signature of "seal" and the new head, by the present key |
//! end:     | 0xffffffff | signature of "end." and the head, by the present key |
//! ```
//! The first head is the BLAKE3 hash of the first 40 bytes. Each later one is the hash of the head before and a record
//! without its signature. The next record overwrites the end, whose key is then erased, so a chain that was cut back
//! can neither be ended nor continued.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use super::key::{self, Signer, Word, with_key};
use crate::invalid;

const FORMAT: &[u8; 8] = b"RLSEAL01";
const START_BYTES: usize = 40;
const END: [u8; 4] = [0xff; 4];
const END_BYTES: usize = 68;
const MAX_BODY_BYTES: usize = 64 << 20;

/// How far a chain is known.
#[derive(Clone, Copy)]
struct Tip {
    head: Word,
    /// The one that signs next.
    key: Word,
    offset: u64,
}

impl Tip {
    fn first(key: Word) -> Self {
        Tip { head: Word(blake3::hash(&[&FORMAT[..], &key.0].concat()).into()), key, offset: START_BYTES as u64 }
    }

    /// `record` has all but its signature.
    fn after(&self, record: &[u8]) -> Tip {
        let head = Word(blake3::Hasher::new().update(&self.head.0).update(record).finalize().into());
        let key = Word(*record.last_chunk().expect("a record ends with a key"));
        Tip { head, key, offset: self.offset + record.len() as u64 + 64 }
    }

    fn seal_message(&self) -> Vec<u8> {
        [b"seal", &self.head.0[..]].concat()
    }

    fn end_message(&self) -> Vec<u8> {
        [b"end.", &self.head.0[..]].concat()
    }

    fn end(&self, signer: &Signer) -> Vec<u8> {
        [&END[..], &signer.sign(&self.end_message())].concat()
    }
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Record(Vec<u8>),
    /// The present key says that nothing follows.
    End,
    /// The file stops with no end.
    Cut,
    /// What follows is not signed by the present key.
    Forged,
}

pub struct Reader<'a> {
    input: BufReader<&'a File>,
    pub first_key: Word,
    tip: Tip,
}

impl<'a> Reader<'a> {
    pub fn new(mut file: &'a File) -> io::Result<Self> {
        let mut start = [0; START_BYTES];
        file.rewind()?;
        file.read_exact(&mut start).map_err(|_| invalid("it is empty or cut short"))?;
        let key = start.strip_prefix(FORMAT).and_then(|key| key.try_into().ok()).map(Word);
        let first_key = key.ok_or_else(|| invalid("it is damaged or from a later release"))?;
        Ok(Reader { input: BufReader::new(file), first_key, tip: Tip::first(first_key) })
    }

    /// It stands for all the records so far.
    pub fn head(&self) -> Word {
        self.tip.head
    }

    /// After any step but a record, it must not be called again.
    pub fn step(&mut self) -> io::Result<Step> {
        self.step_checking(true)
    }

    fn step_checking(&mut self, checks_signature: bool) -> io::Result<Step> {
        let mut record = Vec::new();
        let mut read = |record: &mut Vec<u8>, more: usize| -> io::Result<bool> {
            Ok((&mut self.input).take(more as u64).read_to_end(record)? == more)
        };
        let length = read(&mut record, END.len())?.then(|| *record.first_chunk().expect("it was just read"));
        let rest = match length.map(|length| (length, u32::from_le_bytes(length) as usize)) {
            None => return Ok(Step::Cut),
            Some((END, _)) => 0,
            Some((_, length @ ..=MAX_BODY_BYTES)) => length + 32,
            Some(_) => return Ok(Step::Forged),
        };
        let mut signature = Vec::new();
        if !(read(&mut record, rest)? && read(&mut signature, 64)?) {
            return Ok(Step::Cut);
        }
        if rest == 0 {
            let is_signed = self.tip.key.has_signed(&self.tip.end_message(), &signature);
            return Ok(if is_signed { Step::End } else { Step::Forged });
        }
        let next = self.tip.after(&record);
        if checks_signature && !self.tip.key.has_signed(&next.seal_message(), &signature) {
            return Ok(Step::Forged);
        }
        self.tip = next;
        Ok(Step::Record(record[END.len()..record.len() - 32].to_vec()))
    }
}

/// Adds to a chain. It holds neither file, nor any private key.
///
/// The files must reach the disk in this order: a new key, the chain, and then the key after
/// [`Writer::erase_used_keys`]. After a power cut, the stored key is then at most a few records behind.
pub struct Writer {
    pub first_key: Word,
    tip: Tip,
    /// The records that were added since the stored key was the present one.
    unerased: u64,
}

impl Writer {
    /// Both files must be empty.
    pub fn create(chain: &File, key: &File) -> io::Result<Self> {
        key::generate(key)?;
        with_key(key, 0, |key| {
            let signer = key.signer();
            let tip = Tip::first(signer.public());
            chain.write_all_at(&[&FORMAT[..], &tip.key.0, &tip.end(&signer)].concat(), 0)?;
            Ok(Writer { first_key: tip.key, tip, unerased: 0 })
        })
    }

    /// Calls `each` with every record, and goes on after the last that is whole. The error is `InvalidData` if the key
    /// does not continue the chain.
    pub fn resume(chain: &File, key: &File, mut each: impl FnMut(&[u8])) -> io::Result<Self> {
        let (mut reader, stored) = (Reader::new(chain)?, with_key(key, 0, |key| Ok(key.signer().public()))?);
        // Those before the stored key's turn had reached the disk, so only later ones can be torn.
        let mut unerased = (reader.tip.key == stored).then_some(0);
        let last = loop {
            match reader.step_checking(unerased.is_some())? {
                Step::Record(body) => each(&body),
                last => break last,
            }
            unerased = unerased.map(|count| count + 1).or((reader.tip.key == stored).then_some(0));
        };
        let unerased = unerased.ok_or_else(|| invalid("its private key does not continue it"))?;
        let mut writer = Writer { first_key: reader.first_key, tip: reader.tip, unerased };
        if last != Step::End {
            with_key(key, unerased, |key| chain.write_all_at(&writer.tip.end(&key.signer()), writer.tip.offset))?;
        }
        if unerased > 0 {
            chain.sync_data().and_then(|()| writer.erase_used_keys(key)).and_then(|()| key.sync_data())?;
        }
        Ok(writer)
    }

    pub fn head(&self) -> Word {
        self.tip.head
    }

    pub fn append(&mut self, chain: &File, key: &File, body: &[u8]) -> io::Result<()> {
        let (stored, next) = with_key(key, self.unerased, |key| {
            let (signer, next_signer) = (key.signer(), key.next().signer());
            if signer.public() != self.tip.key {
                return Err(invalid("its private key has been replaced"));
            }
            let record = [&(body.len() as u32).to_le_bytes(), body, &next_signer.public().0].concat();
            let next = self.tip.after(&record);
            Ok(([&record, &signer.sign(&next.seal_message())[..], &next.end(&next_signer)].concat(), next))
        })?;
        // The old end stays good until all that needs more room has been written.
        chain.write_all_at(&stored[END_BYTES..], self.tip.offset + END_BYTES as u64)?;
        chain.write_all_at(&stored[..END_BYTES], self.tip.offset)?;
        (self.tip, self.unerased) = (next, self.unerased + 1);
        Ok(())
    }

    pub fn erase_used_keys(&mut self, file: &File) -> io::Result<()> {
        with_key(file, self.unerased, |key| key.store(file))?;
        self.unerased = 0;
        Ok(())
    }
}
