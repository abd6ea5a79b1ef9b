//! Values on a channel, as JSON. One too large for a message travels in a nameless file, as the last descriptor.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ringlog_sys::channel::Channel;
use ringlog_sys::mapping::parcel;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that can be said to a receiver that takes no descriptors.
pub const MAX_MESSAGE_BYTES: usize = 32 << 10;
const IN_PARCEL: &[u8] = b"@";

pub fn send(channel: &Channel, value: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let text = serde_json::to_vec(value)?;
    if text.len() <= MAX_MESSAGE_BYTES {
        return channel.send(&text, descriptors);
    }
    let parcel = parcel(&text)?;
    channel.send(IN_PARCEL, &[descriptors, &[parcel.as_fd()]].concat())
}

/// None when nothing is waiting. A closed channel is `UnexpectedEof`, and a bad message is `InvalidData`.
/// Descriptors that did not fit, in the message or in this process, are missing from the list.
pub fn receive<T: DeserializeOwned>(
    channel: &Channel,
    max_descriptors: usize,
) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
    let Some((text, descriptors)) = receive_text(channel, max_descriptors)? else { return Ok(None) };
    let value = serde_json::from_slice(&text).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    Ok(Some((value, descriptors)))
}

fn receive_text(channel: &Channel, max_descriptors: usize) -> io::Result<Option<(Vec<u8>, Vec<OwnedFd>)>> {
    let mut text = Vec::with_capacity(MAX_MESSAGE_BYTES);
    let Some(mut received) = channel.receive_into(&mut text, max_descriptors)? else { return Ok(None) };
    match &text[..] {
        [] => return Err(io::ErrorKind::UnexpectedEof.into()),
        IN_PARCEL
            if !received.cut
                && let Some(parcel) = received.descriptors.pop() =>
        {
            text.clear();
            File::from(parcel).read_to_end(&mut text)?;
        }
        _ => {}
    }
    Ok(Some((text, received.descriptors)))
}

/// Text from a process that is not trusted, made fit for a status or a log line.
pub fn printable(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].replace(char::is_control, "?")
}

/// [`receive`], which waits for as long as that takes.
pub fn wait_for<T: DeserializeOwned>(channel: &Channel, max_descriptors: usize) -> io::Result<(T, Vec<OwnedFd>)> {
    loop {
        match receive(channel, max_descriptors)? {
            Some(received) => return Ok(received),
            None => ringlog_sys::poll::wait_readable(channel, std::time::Duration::from_secs(3600))?,
        };
    }
}
