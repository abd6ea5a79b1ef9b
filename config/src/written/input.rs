//! The kinds of input, and the keys that they all share.

use ringlog_plan::section;
use serde::{Deserialize, Serialize};

use super::{FifoInput, KernelInput, Size, StdinInput, TailInput, TcpInput, UdpInput, UnixInput, UnixStreamInput};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Unix(UnixInput),
    UnixStream(UnixStreamInput),
    Udp(UdpInput),
    Tcp(TcpInput),
    Relp(TcpInput),
    Fifo(FifoInput),
    Stdin(StdinInput),
    Tail(TailInput),
    Kernel(KernelInput),
}

macro_rules! options_of {
    ($input:expr) => {
        match $input {
            Input::Unix(UnixInput { options, .. })
            | Input::UnixStream(UnixStreamInput { options, .. })
            | Input::Udp(UdpInput { options, .. })
            | Input::Tcp(TcpInput { options, .. })
            | Input::Relp(TcpInput { options, .. })
            | Input::Fifo(FifoInput { options, .. })
            | Input::Stdin(StdinInput { options, .. })
            | Input::Tail(TailInput { options, .. })
            | Input::Kernel(KernelInput { options, .. }) => options,
        }
    };
}

impl Input {
    pub fn options(&self) -> &InputOptions {
        options_of!(self)
    }

    pub fn options_mut(&mut self) -> &mut InputOptions {
        options_of!(self)
    }
}

section! {
    Rate(
        /// 0 lifts the limit.
        per_second: u32,
    ) {
        burst: Option<u32>,
    }
}

section! {
    ByteRate(per_second: Size) {
        burst: Option<Size>,
    }
}

/// Calls a macro with the keys that every input has as its last argument.
macro_rules! with_shared_keys {
    ($($then:ident)::+! { $($arguments:tt)* }) => {
        $($then)::+! { $($arguments)* {
            facility: Option<ringlog_syslog::Facility>,
            severity: Option<ringlog_syslog::Severity>,
            tag: Option<String>,
            hostname: Option<String>,
            unparsed: Option<bool>,
            keep_hostname: Option<bool>,
            keep_timestamp: Option<bool>,
            timezone: Option<String>,
            pid_from_sender: bool,
            filters: Vec<ringlog_syslog::Filter>,
            pool: Option<crate::written::PoolName>,
            #[serde(rename = "worker_pool", alias = "queue")]
            queue: Option<crate::written::PoolName>,
            readers: Option<u32>,
            workers: Option<u32>,
            ring_size: Option<crate::written::Size>,
            #[serde(rename(serialize = "ring_size"), serialize_with = "crate::written::spellings::lines_as_size")]
            lines: Option<u32>,
        } }
    };
}

with_shared_keys!(section! {
    /// The keys that every input has.
    InputOptions()
});

/// Like `section!`, with the shared keys in `options`. In text they stand beside the input's own.
/// `serde(flatten)` would do that too, but it lets unknown keys through and loses each error's line.
macro_rules! input_section {
    ($(#[$about:meta])* $name:ident $required:tt $optional:tt) => {
        crate::written::input::with_shared_keys!(
            crate::written::input::input_section! { $(#[$about])* $name $required $optional }
        );
    };
    (
        $(#[$about:meta])*
        $name:ident($($required:ident: $required_type:ty),*)
        { $($(#[$key_about:meta])* $key:ident: $type:ty),* $(,)? }
        { $($(#[$shared_about:meta])* $shared:ident: $shared_type:ty,)* }
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name {
            $(pub $required: $required_type,)*
            $(pub $key: $type,)*
            pub options: crate::written::InputOptions,
        }

        const _: () = {
            ringlog_plan::section! {
                Flat($($required: $required_type),*)
                { $($(#[$key_about])* $key: $type,)* $($(#[$shared_about])* $shared: $shared_type,)* }
            }

            impl serde::Serialize for $name {
                fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    let Self { $($required,)* $($key,)* options } = self.clone();
                    Flat { $($required,)* $($key,)* $($shared: options.$shared,)* }.serialize(serializer)
                }
            }

            impl<'de> serde::Deserialize<'de> for $name {
                fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    let Flat { $($required,)* $($key,)* $($shared,)* } = Flat::deserialize(deserializer)?;
                    Ok(Self { $($required,)* $($key,)* options: crate::written::InputOptions { $($shared,)* } })
                }
            }
        };
    };
}

pub(super) use input_section;
pub(super) use with_shared_keys;
