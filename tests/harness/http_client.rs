//! An HTTP/1.0 client for loopback ports, with one request on each connection.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use super::TIMEOUT;
use super::net::loopback;

#[derive(Debug)]
pub struct Response {
    pub code: u16,
    pub head: String,
    pub body: String,
}

pub fn send(port: u16, request: &[u8]) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(loopback(port))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(request).map(|()| stream)
}

pub fn read_response(mut stream: TcpStream) -> io::Result<Response> {
    let mut text = String::new();
    stream.read_to_string(&mut text)?;
    let (head, body) = text.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(Response { code: head[9..12].parse().unwrap(), head: head.to_owned(), body: body.to_owned() })
}

pub fn try_get(port: u16, path: &str) -> io::Result<Response> {
    read_response(send(port, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?)
}
