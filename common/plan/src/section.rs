//! Declares the structs of a config, which all treat their keys alike.

/// Each `Name(required keys) { optional keys }` refuses unknown keys, and prints none that is at its default.
#[doc(hidden)]
#[macro_export]
macro_rules! config_section {
    ($(
        $(#[$about:meta])*
        $name:ident($($(#[$required_about:meta])* $required:ident: $required_type:ty),* $(,)?)
        { $($(#[$key_about:meta])* $key:ident: $type:ty),* $(,)? }
    )*) => {$(
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($(#[$required_about])* pub $required: $required_type,)*
            $(
                $(#[$key_about])*
                #[serde(default, skip_serializing_if = "ringlog_plan::is_default")]
                pub $key: $type,
            )*
        }
    )*};
}

pub use config_section as section;

#[doc(hidden)]
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
