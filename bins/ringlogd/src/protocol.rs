//! What the supervisor and a child say to each other, and the page of memory that they share.
//!
//! This is the public part of `ringlog-ipc`.

#![allow(deprecated)]

pub use ringlog_ipc::{
    Assignment, CANNOT_RUN, CarriedInput, Closing, Content, Counter, CounterKind, Descriptor, Drain, Ending, Failure,
    FileIdentity, FromChild, GivenQueue, HostState, OpenedLog, OutputState, Page, Request, Route, TakenQueue, Ticket,
    ToChild,
};

pub use crate::deprecated::{Order, Report, Tally, UNFIT};

pub mod handlers {
    pub use ringlog_ipc::handlers::{HandlerRequest, PLAIN_PIPE_BYTES};
}

pub mod names {
    pub use ringlog_ipc::names::{
        Found, MAX_ADDRESSES, MAX_LOOKUPS, NameCommand, NameReport, NameRequest, is_host_name,
    };

    pub use crate::deprecated::NameOrder;
}

pub mod rotation {
    pub use ringlog_ipc::rotation::{
        Draft, Form, LogPath, RotationCommand, RotationRequest, Stamp, modified, period_end, split_archive_name,
    };

    pub use crate::deprecated::RotationOrder;
}

pub mod tail {
    pub use ringlog_ipc::tail::{
        Fault, KeptFile, ListedFile, Listing, MAX_OPENS, Opening, TailRequest, Version, name_matches,
    };
}

pub mod waiting {
    pub use ringlog_ipc::waiting::WaitingRequest;
}

pub mod wire {
    pub use ringlog_ipc::wire::{MAX_MESSAGE_BYTES, receive, send};
}
