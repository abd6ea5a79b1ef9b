//! HTTP/1.1 requests and responses, with no I/O.

use std::rc::Rc;

pub const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
const PLAIN_TEXT: &str = "Content-Type: text/plain; charset=utf-8\r\n";
const EXPOSITION: &str = "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n";

#[derive(Clone, Copy)]
pub enum Resource {
    Metrics,
    Ready,
}

pub enum Parsed {
    Partial,
    Wants(Resource),
    Refused(Response),
}

/// Clients that ask at the same time share one.
pub struct Response {
    pub bytes: Rc<[u8]>,
    pub head_length: usize,
}

/// No response repeats anything of the request.
pub fn parse(bytes: &[u8]) -> Parsed {
    let refuse = |status, why: &str| Parsed::Refused(Response::new(status, PLAIN_TEXT, &format!("{why}\n")));
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) if bytes.len() < MAX_REQUEST_BYTES => return Parsed::Partial,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            let limits = format!("a request may have {MAX_REQUEST_BYTES} bytes and {MAX_HEADERS} headers");
            return refuse("431 Request Header Fields Too Large", &limits);
        }
        Err(_) => return refuse("400 Bad Request", "this port speaks plain HTTP/1.1"),
    }
    let resource = match path_of(request.path.unwrap_or_default()) {
        "/metrics" => Resource::Metrics,
        "/ready" => Resource::Ready,
        _ => return refuse("404 Not Found", "there are /metrics and /ready"),
    };
    if matches!(request.method, Some("GET" | "HEAD")) {
        return Parsed::Wants(resource);
    }
    let headers = format!("{PLAIN_TEXT}Allow: GET, HEAD\r\n");
    Parsed::Refused(Response::new("405 Method Not Allowed", &headers, "use GET or HEAD\n"))
}

/// A target may have a query, and may be a whole URL.
fn path_of(target: &str) -> &str {
    let target = target.split('?').next().unwrap_or_default();
    target.strip_prefix("http://").and_then(|rest| rest.find('/').map(|slash| &rest[slash..])).unwrap_or(target)
}

impl Response {
    pub fn metrics(text: String) -> Self {
        Response::new("200 OK", EXPOSITION, &text)
    }

    pub fn readiness(faults: &[String]) -> Self {
        let reasons = String::from_iter(faults.iter().map(|fault| format!("not ready: {fault}\n")));
        match faults {
            [] => Response::new("200 OK", PLAIN_TEXT, "ready\n"),
            _ => Response::new("503 Service Unavailable", PLAIN_TEXT, &reasons),
        }
    }

    fn new(status: &str, headers: &str, body: &str) -> Self {
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status}\r\n{headers}Content-Length: {length}\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n"
        );
        Response { head_length: head.len(), bytes: (head + body).into_bytes().into() }
    }
}
