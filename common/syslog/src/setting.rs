//! The values that a config writes: their text forms, the checks made as they are read, and the error.

use std::cell::Cell;

thread_local!(static CHECKING: Cell<bool> = const { Cell::new(true) });

/// A facility, selector, pattern, template or other setting that was refused. The text says why and what to try.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(pub(crate) String);

/// Builds a [`SettingError`] like `format!`.
macro_rules! refusal {
    ($($text:tt)*) => { $crate::setting::SettingError(format!($($text)*)) };
}

/// Calls `decode`, during which deserialising on this thread runs no checks: it compiles no regex and reads no zone
/// file. This is for a privileged process that decodes what another has checked.
pub fn without_checks<T>(decode: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            CHECKING.set(self.0);
        }
    }
    let _restore = Restore(CHECKING.replace(false));
    decode()
}

pub(crate) fn is_checking() -> bool {
    CHECKING.get()
}

/// Serialises through `Display` and deserialises through `FromStr`, so that a bad value fails at its own line.
macro_rules! serde_as_text {
    ($type:ty, $expecting:literal) => {
        serde_as_text!($type, $expecting, str::parse);
    };
    ($type:ty, $expecting:literal, $parse:path) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Text;
                impl serde::de::Visitor<'_> for Text {
                    type Value = $type;
                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str($expecting)
                    }
                    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<$type, E> {
                        $parse(text).map_err(E::custom)
                    }
                }
                deserializer.deserialize_str(Text)
            }
        }
    };
}

/// For a type derived with `#[serde(remote = "Self")]`: deserialises it, calls its `check`, and then `$finish`.
macro_rules! serde_checked {
    ($type:ty $(, $finish:ident)?) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$type>::serialize(self, serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let value = <$type>::deserialize(deserializer)?;
                if $crate::setting::is_checking() {
                    value.check().map_err(serde::de::Error::custom)?;
                }
                Ok(value$(.$finish())?)
            }
        }
    };
}

/// Implements `Display`, or `Debug` too, as the `Display` of one part of the value.
macro_rules! format_as {
    ($type:ty: $($trait:ident),+ => |$value:ident| $part:expr) => {$(
        impl std::fmt::$trait for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $value = self;
                std::fmt::Display::fmt(&$part, f)
            }
        }
    )+};
}

/// Defines an enum, and a table of the names that some of its variants have in a template.
macro_rules! named_variants {
    ($table:ident, $(#[$meta:meta])* $vis:vis enum $type:ident {
        $($(#[$doc:meta])* $variant:ident $(($($tuple:tt)*))? $({$($fields:tt)*})? $(= $name:literal)?,)*
    }) => {
        $(#[$meta])*
        $vis enum $type { $($(#[$doc])* $variant $(($($tuple)*))? $({$($fields)*})?,)* }

        pub(crate) const $table: &[(&str, $type)] = &[$($(($name, $type::$variant),)?)*];
    };
}

pub(crate) use format_as;
pub(crate) use named_variants;
pub(crate) use refusal;
pub(crate) use serde_as_text;
pub(crate) use serde_checked;
