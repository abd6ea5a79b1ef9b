//! A stand-in for a store: a strict HTTP/1.1 server whose answers a test chooses.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::net::loopback;
use super::{Scratch, wait_for};

#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: String,
    /// The path and the query.
    pub target: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
    /// After decompression.
    pub body: Vec<u8>,
}

#[derive(Clone)]
pub enum Reply {
    /// The status, lines of headers, and the body.
    Answer(u16, String, Vec<u8>),
    /// It closes the connection with no answer.
    Close,
    /// It never answers.
    Hang,
}

type Handler = Box<dyn FnMut(&HttpRequest) -> Reply + Send>;

/// Dropping it closes its socket and every connection. A request that breaks HTTP fails the test then.
pub struct HttpServer {
    shared: Arc<Shared>,
    listener: TcpListener,
}

struct Shared {
    handler: Mutex<Handler>,
    requests: Mutex<Vec<HttpRequest>>,
    connections: Mutex<Vec<TcpStream>>,
    has_panicked: AtomicBool,
}

impl HttpRequest {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("a body in UTF-8")
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

impl Reply {
    pub fn with(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Reply::Answer(status, String::new(), body.into())
    }
}

impl HttpServer {
    pub fn start(port: u16, handler: impl FnMut(&HttpRequest) -> Reply + Send + 'static) -> Self {
        Self::listen(port, None, Box::new(handler))
    }

    /// With the files `server.pem` and `server.key`.
    pub fn with_tls(port: u16, files: &Scratch, handler: impl FnMut(&HttpRequest) -> Reply + Send + 'static) -> Self {
        let certificate = CertificateDer::from_pem_file(files.path("server.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(files.path("server.key")).unwrap();
        #[expect(deprecated, reason = "it is the provider that the daemon has")]
        let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = builder.with_single_cert(vec![certificate], key).unwrap();
        Self::listen(port, Some(config.into()), Box::new(handler))
    }

    fn listen(port: u16, tls: Option<Arc<ServerConfig>>, handler: Handler) -> Self {
        let listener = wait_for("the server's port to be free", || TcpListener::bind(loopback(port)).ok());
        let (requests, connections, has_panicked) = Default::default();
        let shared = Arc::new(Shared { handler: handler.into(), requests, connections, has_panicked });
        let (accepting, theirs) = (listener.try_clone().unwrap(), shared.clone());
        thread::spawn(move || {
            while let Ok((stream, _)) = accepting.accept() {
                theirs.connections.lock().unwrap().push(stream.try_clone().unwrap());
                let (shared, tls) = (theirs.clone(), tls.clone());
                thread::spawn(move || {
                    let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| match tls {
                        Some(tls) => shared.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), &stream)),
                        None => shared.serve(&stream),
                    }));
                    shared.has_panicked.fetch_or(served.is_err(), Ordering::Relaxed);
                    stream.shutdown(Shutdown::Both).ok();
                });
            }
        });
        HttpServer { shared, listener }
    }

    pub fn answer_with(&self, handler: impl FnMut(&HttpRequest) -> Reply + Send + 'static) {
        *self.shared.handler.lock().unwrap() = Box::new(handler);
    }

    /// Those that its handler has seen, whatever it answered.
    pub fn requests(&self) -> Vec<HttpRequest> {
        self.shared.requests.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) -> Vec<HttpRequest> {
        wait_for(&format!("{count} requests"), || Some(self.requests()).filter(|requests| requests.len() >= count))
    }

    pub fn connection_count(&self) -> usize {
        self.shared.connections.lock().unwrap().len()
    }

    /// Forgets the requests and closes the connections, so that a long run does not pile them up.
    pub fn clear(&self) {
        self.shared.requests.lock().unwrap().clear();
        self.shared.connections.lock().unwrap().drain(..).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    pub fn close_connections(&self) {
        self.shared.connections.lock().unwrap().iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        // Unlike a close, this also ends the copy in a child that another test is forking.
        socket2::SockRef::from(&self.listener).shutdown(Shutdown::Both).ok();
        self.close_connections();
        let has_panicked = self.shared.has_panicked.load(Ordering::Relaxed);
        assert!(!has_panicked || thread::panicking(), "the stand-in has refused a request; see its panic above");
    }
}

impl Shared {
    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = read_request(&mut stream)?;
            let reply = self.handler.lock().unwrap()(&request);
            self.requests.lock().unwrap().push(request);
            match reply {
                Reply::Close => return Ok(()),
                Reply::Hang => return io::copy(&mut stream, &mut io::sink()).map(drop),
                Reply::Answer(status, headers, body) => {
                    let head = format!("HTTP/1.1 {status} Status\r\nContent-Length: {}\r\n{headers}\r\n", body.len());
                    stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
                    stream.get_mut().flush()?;
                }
            }
        }
    }
}

fn read_request(stream: &mut impl BufRead) -> io::Result<HttpRequest> {
    let mut line = || {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        line.strip_suffix("\r\n").map(str::to_owned).ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))
    };
    let first = line()?;
    let [method, target, "HTTP/1.1"] = first.split(' ').collect::<Vec<_>>()[..] else { panic!("bad request: {first}") };
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = line()?.split_once(':') {
        assert_eq!(headers.insert(name.to_lowercase(), value.trim().to_owned()), None, "{name} twice");
    }
    assert!(headers.contains_key("host") && !headers.contains_key("transfer-encoding"), "{headers:?}");
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body)?;
    if headers.get("content-encoding").is_some_and(|coding| coding == "gzip") {
        let packed = std::mem::take(&mut body);
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut body).expect("a body in gzip");
    }
    Ok(HttpRequest { method: method.to_owned(), target: target.to_owned(), headers, body })
}
