//! Whatever a child sends, the supervisor decodes a report or refuses it, and opens no path outside the output's directory.
#![no_main]

use ringlog_sys::channel::Channel;
use ringlogd::protocol::{FromChild, Request, wire};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (child, supervisor) = Channel::pair().expect("a channel");
    child.send(data, &[]).expect("room");
    let path = match wire::receive(&supervisor, 0) {
        Ok(Some((FromChild::Ask(_, Request::OpenLog { path, .. }), _))) => path,
        Ok(Some((_, descriptors))) => return assert!(descriptors.is_empty()),
        Ok(None) => panic!("the message vanished"),
        // JSON is a narrow way to a path, so what is not JSON is tried as one.
        Err(_) => data.to_vec(),
    };
    if ringlog_fuzz::is_granted(&path) {
        ringlog_fuzz::check_path(&path);
    }
});
