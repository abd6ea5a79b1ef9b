//! One HTTP/1.1 request and its answer, as bytes.

use std::io;

use ureq_proto::client::state::{RecvBody, RecvResponse};
use ureq_proto::client::{Call, RecvBodyResult, RecvResponseResult, SendRequestResult};
pub use ureq_proto::http::{Request, Response, StatusCode};
use ureq_proto::{BodyMode, Error};

const MAX_HEAD_BYTES: usize = 64 << 10;
/// Room for a URL and every header that a config can have.
const MAX_REQUEST_HEAD_BYTES: usize = 16 << 10;
/// The rest of a longer body is not read.
pub const MAX_BODY_BYTES: usize = 4 << 20;

/// Reads the answer to one request.
pub struct Exchange {
    state: Option<State>,
    /// What has arrived, and is too little to be read.
    unread: Vec<u8>,
}

enum State {
    Head(Call<RecvResponse>),
    Body(Call<RecvBody>, Response<Vec<u8>>),
}

pub struct Answer {
    pub response: Response<Vec<u8>>,
    /// The connection can carry another request.
    pub is_reusable: bool,
}

impl Exchange {
    /// Also returns the request's head, which a body of `length` bytes must follow.
    pub fn begin(mut request: Request<()>, length: usize) -> io::Result<(Self, Vec<u8>)> {
        request.headers_mut().insert("content-length", length.into());
        let begin = || -> Result<_, Error> {
            let (mut call, mut head) = (Call::new(request)?.proceed(), Vec::new());
            while !call.can_proceed() {
                let mut piece = [0; MAX_REQUEST_HEAD_BYTES];
                let count = call.write(&mut piece)?;
                head.extend_from_slice(&piece[..count]);
            }
            let call = match call.proceed()? {
                Some(SendRequestResult::SendBody(mut call)) => {
                    call.consume_direct_write(length)?;
                    call.proceed()
                }
                Some(SendRequestResult::RecvResponse(call)) => Some(call),
                _ => None,
            };
            Ok((call, head))
        };
        let (call, head) = begin().map_err(io::Error::other)?;
        let call = call.ok_or_else(|| io::Error::other("the request's headers do not fit its body"))?;
        Ok((Exchange { state: Some(State::Head(call)), unread: Vec::new() }, head))
    }

    /// Returns the answer once it is whole. `is_last` says that the connection has closed after these bytes.
    pub fn receive(&mut self, bytes: &[u8], is_last: bool) -> io::Result<Option<Answer>> {
        self.unread.extend_from_slice(bytes);
        let not_http = |why: &dyn std::fmt::Display| {
            io::Error::other(format!("its answer is not HTTP ({why}); check the port, and http:// or https://"))
        };
        let answer = self.read(is_last).map_err(|error| not_http(&error))?;
        if answer.is_none() && self.unread.len() > MAX_HEAD_BYTES {
            return Err(not_http(&"the head is longer than 64 KiB"));
        }
        Ok(answer
            .map(|answer| Answer { is_reusable: answer.is_reusable && self.unread.is_empty() && !is_last, ..answer }))
    }

    fn read(&mut self, is_last: bool) -> Result<Option<Answer>, Error> {
        while let Some(state) = self.state.take() {
            let used = match state {
                State::Head(mut call) => {
                    let (used, head) = call.try_response(&self.unread, false)?;
                    self.unread.drain(..used);
                    self.state = Some(match head.map(|head| head.map(|()| Vec::new())) {
                        None => State::Head(call),
                        Some(response) => match call.proceed() {
                            Some(RecvResponseResult::RecvBody(call)) => State::Body(call, response),
                            Some(RecvResponseResult::Cleanup(call)) => {
                                return Ok(Some(Answer { response, is_reusable: !call.must_close_connection() }));
                            }
                            _ => return Ok(Some(Answer { response, is_reusable: false })),
                        },
                    });
                    used
                }
                State::Body(mut call, mut response) => {
                    let (body, start) = (response.body_mut(), self.unread.len());
                    let length = body.len();
                    body.resize(length + start, 0);
                    let (used, added) = call.read(&self.unread, &mut body[length..])?;
                    body.truncate(length + added);
                    self.unread.drain(..used);
                    let is_whole =
                        if call.body_mode() == BodyMode::CloseDelimited { is_last } else { call.can_proceed() };
                    if is_whole || body.len() >= MAX_BODY_BYTES {
                        let is_reusable = matches!(call.proceed(), Some(RecvBodyResult::Cleanup(end)) if !end.must_close_connection());
                        return Ok(Some(Answer { response, is_reusable }));
                    }
                    self.state = Some(State::Body(call, response));
                    used
                }
            };
            if used == 0 {
                break;
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer_in_pieces(text: &str, size: usize, closes: bool) -> io::Result<Option<(u16, String, bool)>> {
        let (mut exchange, _) = Exchange::begin(Request::post("/").header("host", "h").body(()).unwrap(), 1)?;
        let pieces = text.as_bytes().chunks(size).map(|piece| (piece, false)).chain(closes.then_some((&[][..], true)));
        for (piece, is_last) in pieces {
            if let Some(Answer { response, is_reusable }) = exchange.receive(piece, is_last)? {
                return Ok(Some((
                    response.status().into(),
                    String::from_utf8(response.into_body()).unwrap(),
                    is_reusable,
                )));
            }
        }
        Ok(None)
    }

    #[test]
    fn every_split_of_an_answer_reads_the_same() {
        let cases = [
            ("HTTP/1.1 204 No Content\r\n\r\n", false, Some((204, "", true))),
            (
                "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
                false,
                Some((200, "hi", true)),
            ),
            (
                "HTTP/1.1 400 No\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n",
                false,
                Some((400, "hi", true)),
            ),
            ("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", false, Some((200, "", false))),
            ("HTTP/1.0 200 OK\r\n\r\nhi", true, Some((200, "hi", false))),
            ("HTTP/1.0 200 OK\r\n\r\nhi", false, None),
            ("HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nhi", true, None),
            ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n", true, None),
        ];
        for (text, closes, expected) in cases {
            for size in 1..=text.len() {
                let expected = expected.map(|(status, body, is_reusable)| (status, body.to_owned(), is_reusable));
                assert_eq!(answer_in_pieces(text, size, closes).unwrap(), expected, "{text:?} by {size}");
            }
        }
    }

    #[test]
    fn other_protocols_and_endless_heads_are_refused() {
        for text in ["SSH-2.0-OpenSSH\r\n".to_owned(), format!("HTTP/1.1 200 OK\r\nX: {}", "x".repeat(70_000))] {
            assert!(answer_in_pieces(&text, 9000, false).unwrap_err().to_string().contains("not HTTP"));
        }
    }
}
