//! Gathers and checks what the config says of pools and spools, for the layout.

use indexmap::IndexMap;
use ringlog_plan::{Destination, Endpoint, Placement, Profile, Role, SpoolSettings};

use super::{Context, limits};
use crate::error::{At, Error, Result};
use crate::layout::{PoolSpec, PoolSpecs};
use crate::written::spellings::size_of_lines;
use crate::written::{Config, InputOptions, Interval, Output, PoolName, Size, Spool};

/// The defaults and the pool table. The caller adds inputs and outputs.
pub(super) fn check(context: &Context) -> Result<PoolSpecs> {
    let &Config { ref defaults, pools: ref written, single_pool, single_process, .. } = context.config;
    let defaults = sizes(defaults.readers, defaults.workers, defaults.ring_size, defaults.lines).at(&["defaults"])?;
    let mut pools = IndexMap::new();
    limits::table(written.readers.keys()).at(&["pools", "readers"])?;
    for (name, pool) in &written.readers {
        let keys = &["pools", "readers", name];
        let worker_pool = pool_name("worker_pool", &pool.queue).at(keys)?;
        let user = context.accounts.of_pool(&pool.user, keys).at(keys)?;
        let sizes = sizes(pool.readers, None, pool.ring_size, pool.lines).at(keys)?;
        pools.insert((Role::Reader, name.clone()), PoolSpec { worker_pool, user, ..sizes });
    }
    let others = [(Role::Worker, "workers", &written.workers), (Role::Output, "outputs", &written.outputs)];
    for (role, key, table) in others {
        limits::table(table.keys()).at(&["pools", key])?;
        for (name, pool) in table {
            let keys = &["pools", key, name];
            let user = context.accounts.of_pool(&pool.user, keys).at(keys)?;
            let sizes = sizes(None, pool.workers, pool.ring_size, pool.lines).at(keys)?;
            pools.insert((role, name.clone()), PoolSpec { user, ..sizes });
        }
    }
    Ok(PoolSpecs { single_pool, single_process, defaults, pools, inputs: Vec::new(), outputs: Vec::new() })
}

pub(super) fn of_input(options: &InputOptions) -> Result<PoolSpec> {
    let (pool, worker_pool) = (pool_name("pool", &options.pool)?, pool_name("worker_pool", &options.queue)?);
    Ok(PoolSpec { pool, worker_pool, ..sizes(options.readers, options.workers, options.ring_size, options.lines)? })
}

pub(super) fn of_output(config: &Config, output: &Output, to: &Destination) -> Result<PoolSpec> {
    let Profile { placement, endpoint, .. } = to.profile();
    let is_notify = placement == Placement::NotifyProcess;
    if is_notify && (output.pool.is_some() || output.workers.is_some()) {
        let key = if output.pool.is_some() { "pool" } else { "workers" };
        return Err(Error::new("all Notify outputs share one process").hint(format!("remove `{key}`")).at(&[key]));
    }
    // Whoever comes to a terminal or a FIFO wants recent lines, and their absence must hold nobody back.
    let is_for_watching = is_notify || matches!(endpoint, Endpoint::Fifo(_) | Endpoint::Terminal(_));
    let small = Spool { max_size: Some(Size(1 << 20)), when_full: None, ..config.spool };
    let pool = pool_name("pool", &output.pool)?;
    let sizes = sizes(None, output.workers, output.ring_size, output.lines)?;
    let spool = Some(spool(&output.spool, if is_for_watching { &small } else { &config.spool })?);
    Ok(PoolSpec { pool, spool, ..sizes })
}

pub(super) fn spool(own: &Spool, general: &Spool) -> Result<SpoolSettings> {
    let (max_size, sync_interval) = (own.max_size.or(general.max_size), own.sync_interval.or(general.sync_interval));
    Ok(SpoolSettings {
        max_size: limits::DISK_SPACE.or("max_size", max_size, Size(1 << 30)).at(&["spool"])?.0,
        when_full: own.when_full.or(general.when_full).unwrap_or_default(),
        sync_interval: limits::TIMER.or("sync_interval", sync_interval, Interval::seconds(5)).at(&["spool"])?.0,
    })
}

fn sizes(readers: Option<u32>, workers: Option<u32>, ring: Option<Size>, lines: Option<u32>) -> Result<PoolSpec> {
    if ring.is_some() && lines.is_some() {
        return Err(Error::given_twice("ring_size").at(&["lines"]));
    }
    Ok(PoolSpec {
        readers: limits::PROCESSES.if_set("readers", readers)?,
        workers: limits::PROCESSES.if_set("workers", workers)?,
        ring_bytes: limits::RING_SIZE.if_set("ring_size", ring.or(lines.map(size_of_lines)))?.map(|size| size.0 as u32),
        ..PoolSpec::default()
    })
}

fn pool_name(key: &str, name: &Option<PoolName>) -> Result<Option<String>> {
    name.as_ref().map(|PoolName(name)| limits::name(name).map(|()| name.clone())).transpose().at(&[key])
}
