//! Every public path of release 0.1 still compiles, and what has been renamed still works under its old name.

#![allow(deprecated)]

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use ringlog_queue::spool::{Folder, survey};
use ringlog_queue::{Bell, Mark, Position, SourceId};
use ringlog_sys::{board, landing, watch};
use ringlog_syslog::PathTemplate;
use ringlogd::protocol::names::NameOrder;
use ringlogd::protocol::rotation::RotationOrder;
use ringlogd::protocol::{Descriptor, Order, Report, Tally, UNFIT};

#[allow(unused_imports)]
mod paths {
    mod config {
        use ringlog_config::{
            DEFAULT_CONFIG, DEFAULT_RUN_DIR, DEFAULT_STATE_DIR, Dialect, Error, Overrides, Translation, compile, load,
            read,
        };
    }

    mod config_builtin {
        use ringlog_config::builtin::{standalone, system};
    }

    mod config_busybox {
        use ringlog_config::busybox::{Flags, read};
    }

    mod config_plan {
        use ringlog_config::plan::{
            Account, Address, Admission, Destination, Feeds, FileReaders, FileTarget, HandlerProtocol, INTERNAL_INPUT,
            Input, KafkaCompression, KafkaTarget, KernelSource, MARK_TEXT, MetricsFile, NameSettings, Output,
            Ownership, Period, Plan, Process, ProcessId, ProgramTarget, Queue, Rate, ReaderLoop, Relay, RelayFraming,
            Role, Rotation, Rule, SandboxMode, Sasl, SaslMechanism, Settings, SignalAction, SizeNote, Source,
            SpoolSettings, Strategy, StreamLimits, TailSource, TcpListen, Tenant, TlsClient, TlsServer, UnixSocket,
            WhenFull, parse_fingerprint,
        };
    }

    mod config_sysklogd {
        use ringlog_config::sysklogd::{Flags, Rotation, read};
    }

    mod config_written {
        use ringlog_config::written::{
            Config, Defaults, Destination, Fifo, FifoInput, File, Id, IndexMap, Input, InputOptions, Interval, Kafka,
            KernelInput, Metrics, Mode, Names, Notify, Output, Pool, PoolName, Pools, Program, Rate, ReadableBy,
            ReaderPool, Relay, Rotate, Signals, Size, Spool, StdinInput, TailInput, TcpInput, Tenant, Tty, UdpInput,
            Unix, UnixInput, UnixStream, UnixStreamInput,
        };
    }

    mod queue {
        use ringlog_queue::{
            Bell, Consumer, Fill, Frame, MAX_FRAME_BYTES, MAX_RECORDS, MAX_SOURCES, Mark, Memory, Position, Producer,
            QueueFiles, Refusal, SourceId, Taken,
        };
    }

    mod queue_spool {
        use ringlog_queue::spool::{Folder, SpoolReader, SpoolWriter, survey};
    }

    mod sys_acl {
        use ringlog_sys::acl::{Acl, READ, WRITE};
    }

    mod sys_board {
        use ringlog_sys::board::{Board, read, remove};
    }

    mod sys_channel {
        use ringlog_sys::channel::{Channel, MAX_DESCRIPTORS, Received};
    }

    mod sys_inotify {
        use ringlog_sys::inotify::{Event, add_watch, events, remove_watch};
    }

    mod sys_klog {
        use ringlog_sys::klog::{check_access, take};
    }

    mod sys_landing {
        use ringlog_sys::landing::{Datagram, Landing, NOTES_BYTES};
    }

    mod sys_latch {
        use ringlog_sys::latch::Latch;
    }

    mod sys_mapping {
        use ringlog_sys::mapping::{Mapping, allocate, parcel, sealed_memory};
    }

    mod sys_privilege {
        use ringlog_sys::privilege::{
            DropError, become_user, capabilities, limit_bounding_set, renounce_privileges, set_capabilities,
        };
    }

    mod sys_process {
        use ringlog_sys::process::{
            default_child_signal, fork_daemon, inherited_channel, own_binary, random, restore_signals, spawn_child,
            spawn_helper,
        };
    }

    mod sys_sandbox {
        use ringlog_sys::sandbox::{
            Ability, Landlocked, PathAccess, Ports, Reach, allow_only, limit_resources, report_violations,
        };
    }

    mod sys_socket {
        use ringlog_sys::socket::{kernel_drops, unacknowledged_bytes, unread_bytes};
    }

    mod sys_watch {
        use ringlog_sys::watch::{Watch, Watched, wait_readable, wait_writable};
    }

    mod syslog {
        use ringlog_syslog::{
            Action, AddressRange, BatchError, BatchWriter, Condition, Credentials, Envelope, Facility, Field, Filter,
            FilterChain, Format, Formatter, Framer, Framing, MAX_CONDITION_DEPTH, Matcher, Message, ParseSettings,
            Parser, PathTemplate, Pattern, Priority, Record, RepeatFilter, Run, Selector, SettingError, Severity,
            StructuredData, Template, Time, Verdict, max_entry_bytes, runs, terminal_safe, time_zone,
        };
    }

    mod root {
        use ringlogd::confine;
    }

    mod ringlogd_ctl {
        use ringlogd::ctl::{Options, main};
    }

    mod ringlogd_daemon {
        use ringlogd::daemon::{Invocation, Options, main};
    }

    mod ringlogd_pipe {
        use ringlogd::pipe::{Options, main};
    }

    mod ringlogd_protocol {
        use ringlogd::protocol::{
            Assignment, CarriedInput, Content, Counter, Descriptor, Drain, Ending, Failure, FileIdentity, GivenQueue,
            OpenedLog, Order, OutputState, Page, Report, Request, Route, TakenQueue, Tally, Ticket, UNFIT,
        };
    }

    mod ringlogd_protocol_handlers {
        use ringlogd::protocol::handlers::{HandlerRequest, PLAIN_PIPE_BYTES};
    }

    mod ringlogd_protocol_names {
        use ringlogd::protocol::names::{
            Found, MAX_ADDRESSES, MAX_LOOKUPS, NameOrder, NameReport, NameRequest, is_host_name,
        };
    }

    mod ringlogd_protocol_rotation {
        use ringlogd::protocol::rotation::{
            Draft, Form, LogPath, RotationOrder, RotationRequest, Stamp, modified, period_end, split_archive_name,
        };
    }

    mod ringlogd_protocol_tail {
        use ringlogd::protocol::tail::{KeptFile, Listing, MAX_OPENS, Opening, TailRequest, name_matches};
    }

    mod ringlogd_protocol_wire {
        use ringlogd::protocol::wire::{MAX_MESSAGE_BYTES, receive, send};
    }
}

#[test]
fn bell_rings_until_it_is_silenced() {
    let bell = Bell::new().unwrap();
    bell.ring();
    let mut watch = watch::Watch::default();
    watch.readable(&bell);
    watch.at_most(Duration::ZERO);
    assert!(watch.wait().unwrap());
    bell.silence();
    assert!(!watch::wait_readable(&bell, Duration::ZERO).unwrap());
}

#[test]
fn board_gives_what_was_posted() {
    let mut board = board::Board::create(64).unwrap();
    assert!(board.post(b"text"));
    assert_eq!(board::read(board.name(), nix::unistd::geteuid().as_raw()).unwrap(), b"text");
}

#[test]
fn renamed_types_are_built_as_before() {
    let dir = tempfile::tempdir().unwrap();
    let folder: Folder = Folder(File::open(dir.path()).unwrap().into());
    assert_eq!(survey(&folder, "empty").unwrap(), 0..0);
    assert_eq!(Mark { source: SourceId(1), position: Position::new(2, 0) }.position.sequence(), 2);
    assert!(landing::Landing::file_size(1, 1024) > landing::NOTES_BYTES as u64);
    assert_eq!("/log/{host}".parse::<PathTemplate>().unwrap().base_folder(), Path::new("/log"));
}

#[test]
fn renamed_variants_are_the_new_ones() {
    let queue = || "queue".to_owned();
    assert_eq!(Descriptor::DataBell(queue()), Descriptor::DataWaker(queue()));
    assert_eq!(Descriptor::RoomBell(queue()), Descriptor::RoomWaker(queue()));
    assert!(matches!(Descriptor::RecvBuffer, Descriptor::Landing));
    assert!(matches!(Report::Obeyed(7), Report::Confirmed(7)));
    let _ = (Order::Names(NameOrder::Clear), Order::Rotation(RotationOrder::RotateAll), Tally::Received);
    assert_eq!(UNFIT, 78);
}

#[test]
fn unused_variant_can_still_be_built_and_matched() {
    assert!(matches!(Descriptor::Bookmark("input".to_owned()), Descriptor::Bookmark(_)));
}

#[test]
fn writing_end_of_a_queue_can_go_to_another_thread() {
    fn is_send_and_sync<T: Send + Sync>() {}
    is_send_and_sync::<ringlog_queue::Producer>();
    is_send_and_sync::<ringlog_queue::spool::SpoolWriter>();
}
