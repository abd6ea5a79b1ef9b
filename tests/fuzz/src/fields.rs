//! What the targets for the parsers of fields share.

use std::cell::RefCell;

use jiff::tz::TimeZone;
use ringlog_syslog::*;

thread_local!(static JSON: RefCell<Formatter> = Formatter::new(&Format::Json, TimeZone::UTC).into());

/// Runs one action on a text, or on a whole message.
pub struct Trial {
    chain: FilterChain,
    /// Of whole messages, and of bare texts.
    parsers: [Parser; 2],
}

/// The fields that a text gave.
pub struct Found {
    pub json: serde_json::Value,
    /// Those at the top level, byte for byte.
    pub members: Vec<(Vec<u8>, Vec<u8>)>,
    pub is_cut: bool,
}

impl Trial {
    /// `action` is RON.
    pub fn of(action: &str) -> Self {
        let options =
            ron::Options::default().with_default_extension(ron::extensions::Extensions::UNWRAP_VARIANT_NEWTYPES);
        Self::new(options.from_str(action).expect("a valid action"))
    }

    pub fn new(then: Action) -> Self {
        let parser = |unparsed| {
            Parser::new(&ParseSettings { unparsed, ..ParseSettings::default() }, "m", TimeZone::UTC).expect("valid")
        };
        Self { chain: FilterChain::new(&[Filter { when: None, then }]), parsers: [false, true].map(parser) }
    }

    pub fn run<T>(&mut self, bytes: &[u8], is_bare: bool, look: impl FnOnce(&Record) -> T) -> T {
        let envelope = Envelope { input: "in", received: 1_800_000_000_000_000, ..Envelope::default() };
        let record = self.parsers[usize::from(is_bare)].parse(&envelope, Message { bytes, truncated: false }, None);
        look(&self.chain.apply(record).1)
    }

    /// None if it did not parse. The limits must hold either way, and also where the text is read as a whole message.
    pub fn parse(&mut self, text: &[u8]) -> Option<Found> {
        if text.starts_with(b"<") {
            self.run(text, false, checked);
        }
        self.run(text, true, |record| {
            assert_eq!(record.msg(), text);
            Some(checked(record)).filter(|_| record.value(&Field::Parsed, &mut Vec::new()) == b"true")
        })
    }

    /// `text` must give exactly these fields, beside its `header`, unless they are past a limit.
    pub fn expect(&mut self, text: &[u8], header: Option<&str>, wanted: &[(&str, &[u8])]) {
        self.run(text, true, |record| {
            let members = record.fields().scope(Scope::Message).into_iter().flat_map(Value::members);
            let members = members.filter(|(name, _)| Some(*name) != header.map(str::as_bytes));
            let wanted = wanted.iter().map(|&(name, value)| (name.as_bytes(), Value::text(value)));
            let is_past_limit = text.len() > 60_000 && record.fields().are_truncated();
            assert!(members.eq(wanted) || is_past_limit, "{} gave {}", text.escape_ascii(), checked(record).json);
        });
    }
}

/// The fields are within their limits, and the record is one line of valid JSON in the Json format.
pub fn checked(record: &Record) -> Found {
    fn measure(value: Value, depth: usize) -> (usize, usize) {
        assert!(depth <= MAX_FIELD_DEPTH);
        value.members().fold((0, 0), |(count, bytes), (name, member)| {
            assert!(value.kind == Kind::Array || value.members().filter(|(other, _)| *other == name).count() == 1);
            (count + 1 + measure(member, depth + 1).0, bytes + 4 + name.len() + member.bytes.len())
        })
    }
    let object = record.fields().scope(Scope::Message).unwrap_or(Value::EMPTY_OBJECT);
    let (count, bytes) = measure(object, 0);
    assert!(count <= MAX_FIELDS && bytes <= MAX_FIELDS_BYTES && bytes == object.bytes.len());
    let mut json = Vec::new();
    JSON.with_borrow_mut(|formatter| formatter.write(record, &mut json));
    assert!(!json.contains(&b'\n'));
    let mut json: serde_json::Value = serde_json::from_slice(&json).expect("valid JSON");
    Found {
        json: json.get_mut("fields").map_or(serde_json::json!({}), serde_json::Value::take),
        members: object.members().map(|(name, value)| (name.to_vec(), value.bytes.to_vec())).collect(),
        is_cut: record.fields().are_truncated(),
    }
}

/// `text` with `escape` before each of the `special` bytes.
pub fn escaped(text: &[u8], escape: u8, special: &[u8]) -> Vec<u8> {
    text.iter().flat_map(|byte| special.contains(byte).then_some(escape).into_iter().chain([*byte])).collect()
}

/// Defines a target in which each named [`Trial`] is made once.
#[macro_export]
macro_rules! target_with {
    ($($name:ident = $action:expr),+; |$data:ident| $body:block) => {
        thread_local!(static TRIALS: std::cell::RefCell<Vec<$crate::Trial>> = vec![$($crate::Trial::of($action)),+].into());
        libfuzzer_sys::fuzz_target!(|$data: &[u8]| {
            TRIALS.with_borrow_mut(|trials| {
                let [$($name),+] = &mut trials[..] else { unreachable!() };
                $body
            })
        });
    };
}
