//! Tries a plan's TLS files ahead of the processes that use them, for `--check` and for a reload.
//!
//! A short-lived helper reads them and passes on only its findings, so no key enters the supervisor's memory.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::fcntl::OFlag;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use ringlog_plan::{Destination, Plan, Source as Input};
use ringlog_sys::poll::wait_readable;
use ringlog_sys::process::spawn_helper;
use rustls::sign::CertifiedKey;

use super::{pem, provider, unless_mismatched};
use ringlog_sys::safe_path::SafePath;

/// For one input's or output's files, which may be on a dead mount. The supervisor waits meanwhile.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The files of one input or output.
struct Files<'a> {
    owner: String,
    authority: Option<&'a PathBuf>,
    certificate_and_key: Option<(&'a PathBuf, &'a PathBuf)>,
    /// Kafka's go to OpenSSL, which takes more kinds of key and certificate, so only their form is checked.
    for_rustls: bool,
}

pub fn with_warnings(mut plan: Plan) -> Plan {
    plan.warnings.extend(faults(&plan));
    plan
}

pub fn unless_faulty(plan: Plan) -> Result<Plan> {
    let faults = faults(&plan);
    ensure!(faults.is_empty(), faults.join("\n"));
    Ok(plan)
}

fn faults(plan: &Plan) -> Vec<String> {
    let all = files_of(plan);
    if all.is_empty() {
        return Vec::new();
    }
    match inspect_in_helper(&all) {
        Ok(text) => text.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect(),
        Err(error) => vec![format!("cannot check the TLS files: {error}")],
    }
}

fn files_of(plan: &Plan) -> Vec<Files<'_>> {
    let inputs = plan.inputs.iter().filter_map(|input| {
        let (Input::Tcp(listen) | Input::Relp(listen)) = &input.source else { return None };
        let tls = listen.tls.as_ref()?;
        Some(Files {
            owner: format!("input {}", input.name),
            authority: tls.client_ca.as_ref(),
            certificate_and_key: Some((&tls.certificate, &tls.key)),
            for_rustls: true,
        })
    });
    let outputs = plan.outputs.iter().filter_map(|output| {
        let (tls, for_rustls) = match &output.to {
            Destination::Tcp(relay) | Destination::Relp(relay) => (relay.tls.as_ref()?, true),
            Destination::Kafka(kafka) => (kafka.tls.as_ref()?, false),
            _ => return None,
        };
        Some(Files {
            owner: format!("output {}", output.name),
            authority: tls.ca.as_ref().filter(|_| tls.fingerprints.is_empty()),
            certificate_and_key: tls.certificate.as_ref().zip(tls.key.as_ref()),
            for_rustls,
        })
    });
    inputs.chain(outputs).collect()
}

/// Returns a line for each, which is empty when they are in order.
fn inspect_in_helper(all: &[Files]) -> io::Result<String> {
    let (mut findings, writer) = io::pipe()?;
    let helper = spawn_helper(&[writer.as_fd()], || {
        let finding = |files: &Files| files.inspect().err().map(|error| format!("{}: {error:#}", files.owner));
        all.iter().try_for_each(|files| writeln!(&writer, "{}", finding(files).unwrap_or_default())).is_err().into()
    })?;
    drop(writer);
    let (mut text, mut buffer) = (Vec::new(), [0; 4096]);
    while wait_readable(&findings, TIMEOUT)? {
        let count = findings.read(&mut buffer)?;
        if count == 0 {
            let _ = waitpid(helper, None);
            return Ok(String::from_utf8_lossy(&text).into_owned());
        }
        text.extend_from_slice(&buffer[..count]);
    }
    let _ = kill(helper, Signal::SIGKILL);
    Err(io::Error::other(format!("reading one took more than {} s", TIMEOUT.as_secs())))
}

impl Files<'_> {
    fn inspect(&self) -> Result<()> {
        if let Some(path) = self.authority {
            let load = if self.for_rustls { pem::usable_authorities } else { pem::authorities };
            load(&read, Some(path))?;
        }
        if let Some((certificate, key)) = self.certificate_and_key {
            let (chain, secret) = (pem::certificates(&read, Some(certificate))?, pem::key(&read, key)?);
            if self.for_rustls {
                unless_mismatched(CertifiedKey::from_der(chain, secret, &provider()), certificate, key)?;
            }
        }
        Ok(())
    }
}

fn read(path: Option<&Path>) -> io::Result<Vec<u8>> {
    let file = SafePath::find(path.ok_or(io::ErrorKind::NotFound)?, None)?.open(OFlag::O_RDONLY, 0)?;
    let mut text = Vec::new();
    let fits = file.take((4 << 20) + 1).read_to_end(&mut text)? <= 4 << 20;
    if fits { Ok(text) } else { Err(io::Error::other("it is larger than 4 MiB")) }
}
