//! What the daemon learns from the host for its children: the zone, the hostname, and where system paths lead.
//! Root compares these files and hands them on, and parses none.

use std::collections::HashMap;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ringlog_plan::{Needs, Role};
use ringlog_sys::sandbox::Ability;

use crate::{Assignment, HostState, system_paths};

const MAX_ZONE_BYTES: u64 = 256 << 10;

#[derive(Default, PartialEq)]
pub struct Host {
    pub name: String,
    zone: Option<Vec<u8>>,
    /// A checksum for each zone that an input names.
    named_zones: HashMap<String, u32>,
    authorities: u32,
    rules: [u32; 3],
}

impl Host {
    /// A zone or a bundle whose file has gone counts as it was in `earlier`, so that children keep what they have.
    pub fn survey_for(plan: &ringlog_plan::Plan, earlier: &Host) -> Host {
        let mut named_zones = HashMap::new();
        for name in plan.inputs.iter().filter_map(|input| input.parse.timezone.as_ref()) {
            named_zones.entry(name.clone()).or_insert_with(|| match read_zone(Path::new(name)) {
                Some(bytes) => crc32fast::hash(&bytes),
                None => earlier.named_zones.get(name).copied().unwrap_or(0),
            });
        }
        let local = std::env::var("TZ").unwrap_or_else(|_| "/etc/localtime".to_owned());
        let bundle = openssl_probe::probe().cert_file.and_then(|path| path.metadata().ok());
        let resolver = [system_paths::resolver(), system_paths::resolver_sockets()].concat();
        Host {
            name: machine_name(),
            zone: read_zone(Path::new(local.strip_prefix(':').unwrap_or(&local))),
            named_zones,
            authorities: bundle.map_or(earlier.authorities, |file| {
                checksum([file.ino(), file.len(), file.mtime() as u64].into_iter())
            }),
            rules: [system_paths::zones(), system_paths::authorities(), resolver].map(|paths| identities(&paths)),
        }
    }

    /// Completes the assignments of a plan that is about to be adopted.
    pub fn complete(&self, assignments: &mut [Assignment]) {
        assignments.iter_mut().for_each(|assignment| assignment.host = self.state_for(assignment));
    }

    /// The part that a child depends on.
    pub fn state_for(&self, assignment: &Assignment) -> HostState {
        let process = &assignment.process;
        let names: Vec<_> = assignment.inputs.iter().filter_map(|input| input.parse.timezone.as_ref()).collect();
        let named_zones = checksum(names.iter().filter_map(|name| self.named_zones.get(*name)).map(|&sum| sum.into()));
        let any = |wanted: fn(Needs) -> bool| assignment.outputs.iter().any(|output| wanted(output.to.needs()));
        let uses_rules = [
            !names.is_empty(),
            any(|needs| needs.system_authorities && !needs.uses_rustls),
            any(|needs| needs.abilities.contains(&Ability::Resolve)) || process.id.role == Role::Housekeeping,
        ];
        HostState {
            zone: self.zone.clone().filter(|_| process.needs_zone()),
            named_zones: (process.parses && !names.is_empty()).then_some(named_zones),
            authorities: any(|needs| needs.system_authorities).then_some(self.authorities),
            rules: std::array::from_fn(|kind| uses_rules[kind].then_some(self.rules[kind])),
        }
    }
}

pub fn machine_name() -> String {
    nix::unistd::gethostname().map_or(String::new(), |name| name.to_string_lossy().into_owned())
}

/// `name` is a zone's, or an absolute path. None for an offset or a POSIX rule, which have no file.
fn read_zone(name: &Path) -> Option<Vec<u8>> {
    system_paths::zones().iter().find_map(|dir| {
        let file = std::fs::File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(dir.join(name));
        let mut bytes = Vec::new();
        file.ok()?.take(MAX_ZONE_BYTES).read_to_end(&mut bytes).ok()?;
        bytes.starts_with(b"TZif").then_some(bytes)
    })
}

fn identities(paths: &[PathBuf]) -> u32 {
    checksum(paths.iter().flat_map(|path| path.metadata().map_or([0; 2], |found| [found.dev(), found.ino()])))
}

fn checksum(words: impl Iterator<Item = u64>) -> u32 {
    crc32fast::hash(&words.flat_map(u64::to_le_bytes).collect::<Vec<_>>())
}
