//! Turns each tenant into an entry for the readers, and an input and an output named `tenant-NAME`.

use std::path::Path;
use std::time::Duration;

use ringlog_plan::{FileReaders, Output, Period, Plan, Source, Tenant};
use ringlog_syslog::{Condition, Field};

use super::{Context, absolute, input, limits, output, pools, socket_path, uid_ranges};
use crate::error::{At, Error, Result};
use crate::layout::PoolSpecs;
use crate::written::{self, Destination, File, Id, InputOptions, Mode, ReadableBy, Rotate, Size, UnixInput};

const DEFAULT_DISK_BUDGET: Size = Size(1 << 30);
const DAY: Duration = Duration::from_secs(86_400);

pub(super) fn add_all(context: &Context, plan: &mut Plan, specs: &mut PoolSpecs) -> Result<()> {
    let shared = plan.inputs.iter().filter(|input| input.source.has_credentials());
    let shared_sockets: Vec<String> = shared.map(|input| input.name.clone()).collect();
    let mut owners = uid_ranges::Owners::default();
    for (name, written) in &context.config.tenants {
        let tenant = check(context, name, written).at(&["tenants", name])?;
        owners.claim(name, &tenant).at(&["tenants", name, "uids"])?;
        warn(&tenant, plan);
        let parts = Parts { context, written, tenant: &tenant, name: format!("tenant-{name}") };
        parts.add_socket(plan, specs).at(&["tenants", name])?;
        parts.add_file(&shared_sockets, plan, specs).at(&["tenants", name])?;
        plan.tenants.push(tenant);
    }
    let own_files: Vec<&Output> = plan.outputs.iter().filter(|output| is_senders_own(context, output)).collect();
    for input in plan.inputs.iter_mut().filter(|input| input.source.has_credentials()) {
        input.admission.has_own_files = own_files.iter().any(|output| output.rule.takes_input(&input.name));
    }
    Ok(())
}

/// A tenant's file, a file with readers, or a file for each uid or tenant.
fn is_senders_own(context: &Context, output: &Output) -> bool {
    let ringlog_plan::Destination::File(file) = &output.to else { return false };
    let (path, is_tenants) = (file.path.to_string(), !context.config.outputs.contains_key(&output.name));
    is_tenants || file.readers != FileReaders::None || path.contains("{uid}") || path.contains("{tenant}")
}

fn check(context: &Context, name: &str, tenant: &written::Tenant) -> Result<Tenant> {
    if !tenant.uids.is_empty() {
        limits::USERS.check_length("uids", tenant.uids.len())?;
    } else if tenant.socket.is_none() {
        return Err(Error::new("nothing tells its messages from others'").hint("give it `uids`, a `socket`, or both"));
    }
    let needs = [
        ("group", tenant.group.is_some(), "socket", tenant.socket.is_some()),
        ("format", tenant.format.is_some(), "file", tenant.file.is_some()),
        ("disk_budget", tenant.disk_budget.is_some(), "file", tenant.file.is_some()),
        ("max_age", tenant.max_age.is_some(), "file", tenant.file.is_some()),
        ("compress", tenant.compress == Some(true), "file", tenant.file.is_some()),
        ("index", tenant.index == Some(true), "file", tenant.file.is_some()),
        ("seal", tenant.seal == Some(true), "file", tenant.file.is_some()),
    ];
    if let Some((key, _, needed, _)) = needs.into_iter().find(|&(_, is_set, _, is_met)| is_set && !is_met) {
        let error = Error::new(format!("`{key}` is for the tenant's {needed}, and it has none"));
        return Err(error.hint(format!("add `{needed}`, or remove `{key}`")).at(&[key]));
    }
    let (mut uids, mut ranges) = (Vec::new(), Vec::new());
    for user in &tenant.uids {
        match uid_ranges::parse(user) {
            Some(range) => ranges.push(range.at(&["uids"])?),
            None => uids.push(context.accounts.uid(user).at(&["uids"])?),
        }
    }
    Ok(Tenant { uids, uid_ranges: uid_ranges::merged(ranges), ..with_limits(name, tenant)? })
}

/// It has no uids yet.
pub(super) fn with_limits(name: &str, tenant: &written::Tenant) -> Result<Tenant> {
    if tenant.rate.as_ref().is_some_and(|rate| rate.per_second == 0) {
        limits::RATE.check("per_second", 0).at(&["rate"])?;
    }
    Ok(Tenant {
        name: name.to_owned(),
        uids: Vec::new(),
        uid_ranges: Vec::new(),
        rate: tenant.rate.as_ref().map_or(Ok(None), input::rate)?,
        byte_rate: input::byte_rate("byte_rate", &tenant.byte_rate)?,
        queue_budget: limits::QUEUE_BUDGET.if_set("queue_budget", tenant.queue_budget)?.map(|Size(bytes)| bytes),
    })
}

fn warn(tenant: &Tenant, plan: &mut Plan) {
    let (name, model) = (&tenant.name, plan.settings.model);
    if tenant.queue_budget.is_some() && matches!(model, 1 | 2 | 4) {
        plan.warnings.push(format!("`queue_budget` of tenant {name:?} has no effect: model {model} has no workers"));
    }
    if tenant.has_uid(0) {
        plan.warnings.push(format!("tenant {name:?} has uid 0, so all that root sends counts as that tenant's"));
    }
}

/// A quarter of the budget is for the live file, a quarter for one just rotated, and half for older ones.
pub(super) fn file(tenant: &written::Tenant, path: &Path) -> Result<File> {
    let Size(budget) = limits::DISK_SPACE.or("disk_budget", tenant.disk_budget, DEFAULT_DISK_BUDGET)?;
    let max_age = limits::AGE.if_set("max_age", tenant.max_age)?;
    let rotate = Rotate {
        size: Some(Size(budget / 8)),
        // Only rotated files are removed, and a quiet tenant's file never reaches the size.
        every: max_age.map(|age| if age.0 > DAY { Period::Day } else { Period::Hour }),
        compress: tenant.compress.unwrap_or(false),
        keep: None,
        max_age,
        max_total: Some(Size(budget / 2)),
        ..Rotate::default()
    };
    Ok(File {
        mode: Some(Mode(0o600)),
        max_size: Some(Size(budget / 4)),
        rotate: Some(rotate),
        index: tenant.index.unwrap_or(false),
        seal: tenant.seal.unwrap_or(false),
        ..File::literal(path)
    })
}

struct Parts<'a> {
    context: &'a Context<'a>,
    written: &'a written::Tenant,
    tenant: &'a Tenant,
    /// Of both the input and the output.
    name: String,
}

impl Parts<'_> {
    fn add_socket(&self, plan: &mut Plan, specs: &mut PoolSpecs) -> Result<()> {
        let Some(path) = &self.written.socket else { return Ok(()) };
        self.refuse_taken_name("input", self.context.config.inputs.contains_key(&self.name))?;
        // Whoever can write to a socket can fill its queue, so it is closed to others wherever its users are known.
        let (owner, mode, writers) = match (self.tenant.uids.as_slice(), &self.written.group) {
            (_, Some(_)) => (None, 0o660, &[][..]),
            // No access list holds a range, so the reader turns other uids away instead.
            _ if !self.tenant.uid_ranges.is_empty() => (None, 0o666, &[][..]),
            ([], None) => (None, 0o666, &[][..]),
            (&[uid], None) if self.context.accounts.machine.is_root() => (Some(Id::Number(uid)), 0o600, &[][..]),
            (uids, None) => (None, 0o600, uids),
        };
        let socket = written::Input::Unix(UnixInput {
            path: socket_path("socket", path)?,
            owner,
            group: self.written.group.clone(),
            mode: Some(Mode(mode)),
            // It stands in for `/dev/log` in a jail, and must not be a way around the proof.
            prove_auth: self.context.config.inputs.values().find_map(input::prove_auth).cloned(),
            options: InputOptions { pool: self.written.pool.clone(), ..InputOptions::default() },
            ..UnixInput::default()
        });
        let mut input = input::check(self.context, &self.name, &socket)?;
        input.admission.tenant = Some(self.tenant.name.clone());
        if let Source::Unix(socket) = &mut input.source {
            socket.writers = writers.to_vec();
        }
        plan.inputs.push(input);
        specs.inputs.push(pools::of_input(socket.options())?);
        Ok(())
    }

    fn add_file(&self, shared_sockets: &[String], plan: &mut Plan, specs: &mut PoolSpecs) -> Result<()> {
        let Some(path) = &self.written.file else { return Ok(()) };
        self.refuse_taken_name("output", self.context.config.outputs.contains_key(&self.name))?;
        let has_socket = self.written.socket.is_some();
        if !has_socket && shared_sockets.is_empty() {
            let error = Error::new("no socket leads to this file");
            return Err(error.hint("give the tenant a `socket`, or add a Unix input").at(&["file"]));
        }
        // A range is read by its first uid, which is root in a container.
        let firsts = self.tenant.uid_ranges.iter().map(|range| range.start());
        let readers: Vec<Id> = self.tenant.uids.iter().chain(firsts).copied().map(Id::Number).collect();
        let readable_by = (!readers.is_empty()).then_some(ReadableBy::Users(readers));
        let to = File { readable_by, ..file(self.written, &absolute("file", path)?)? };
        let file = written::Output {
            from: Some(if has_socket { vec![self.name.clone()] } else { shared_sockets.to_vec() }),
            when: self.senders(has_socket),
            format: self.written.format.clone(),
            pool: self.written.pool.clone(),
            ..written::Output::new(Destination::File(to))
        };
        let output = output::check(self.context, &self.name, &file)?;
        specs.outputs.push(pools::of_output(self.context.config, &file, &output.to)?);
        plan.outputs.push(output);
        Ok(())
    }

    fn senders(&self, has_socket: bool) -> Option<Condition> {
        if !self.tenant.uid_ranges.is_empty() {
            // The reader has found the range, and routing can look a name up.
            return Some(Condition::Equals(Field::Tenant, self.tenant.name.clone()));
        }
        // On the tenant's own socket root counts as the tenant, as it does in a jail.
        let senders = self.tenant.uids.iter().chain(has_socket.then_some(&0)).map(u32::to_string);
        self.tenant.has_uids().then(|| Condition::OneOf(Field::Uid, senders.collect()))
    }

    fn refuse_taken_name(&self, kind: &str, is_taken: bool) -> Result<()> {
        let error = Error::new(format!("it needs the name {:?}, which an {kind} has", self.name));
        if is_taken { Err(error.hint(format!("rename the {kind}"))) } else { Ok(()) }
    }
}
