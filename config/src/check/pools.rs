//! Gathers and checks what the config says of pools and spools, for the planner.

use indexmap::IndexMap;

use super::{Context, limits};
use crate::error::{At, Error};
use crate::plan::{Destination, Endpoint, Placement, Profile, SpoolSettings};
use crate::planner::{OutputWish, Wish, Wishes};
use crate::written::spellings::size_of_lines;
use crate::written::{Config, InputOptions, Interval, Output, Pool, PoolName, ReaderPool, Size, Spool};

/// The defaults and the pool table. The caller adds inputs and outputs.
pub(super) fn check<'a>(context: &Context<'a>) -> Result<Wishes, Error> {
    let Config { defaults, pools, single_pool, single_process, .. } = context.config;
    let user = |kind, name: &str, user| context.accounts.of_pool(user, &["pools", kind, name]);
    let reader_pool = |name: &str, pool: &'a ReaderPool| {
        let (worker_pool, user) = (pool_name("worker_pool", &pool.queue)?, user("readers", name, &pool.user)?);
        Ok(Wish { worker_pool, user, ..sizes(pool.readers, None, pool.ring_size, pool.lines)? })
    };
    let other_pool = |kind, name: &str, pool: &'a Pool| {
        Ok(Wish { user: user(kind, name, &pool.user)?, ..sizes(None, pool.workers, pool.ring_size, pool.lines)? })
    };
    Ok(Wishes {
        single_pool: *single_pool,
        single_process: *single_process,
        defaults: sizes(defaults.readers, defaults.workers, defaults.ring_size, defaults.lines).at(&["defaults"])?,
        reader_pools: table(&pools.readers, reader_pool).at(&["pools", "readers"])?,
        worker_pools: table(&pools.workers, |name, pool| other_pool("workers", name, pool))
            .at(&["pools", "workers"])?,
        output_pools: table(&pools.outputs, |name, pool| other_pool("outputs", name, pool))
            .at(&["pools", "outputs"])?,
        inputs: Vec::new(),
        outputs: Vec::new(),
    })
}

fn table<'a, T>(
    pools: &'a IndexMap<String, T>,
    check: impl Fn(&str, &'a T) -> Result<Wish, Error>,
) -> Result<IndexMap<String, Wish>, Error> {
    limits::table(pools.keys())?;
    pools.iter().map(|(name, pool)| Ok((name.clone(), check(name, pool).at(&[name])?))).collect()
}

pub(super) fn of_input(options: &InputOptions) -> Result<Wish, Error> {
    let (pool, worker_pool) = (pool_name("pool", &options.pool)?, pool_name("worker_pool", &options.queue)?);
    Ok(Wish { pool, worker_pool, ..sizes(options.readers, options.workers, options.ring_size, options.lines)? })
}

pub(super) fn of_output(config: &Config, output: &Output, to: &Destination) -> Result<OutputWish, Error> {
    let Profile { placement, endpoint, .. } = to.profile();
    let is_notify = placement == Placement::NotifyProcess;
    if is_notify && (output.pool.is_some() || output.workers.is_some()) {
        let key = if output.pool.is_some() { "pool" } else { "workers" };
        return Err(Error::new("all Notify outputs share one process").hint(format!("remove `{key}`")).at(&[key]));
    }
    // Whoever comes to a terminal or a FIFO wants recent lines, and their absence must hold nobody back.
    let is_for_watching = is_notify || matches!(endpoint, Endpoint::Fifo(_) | Endpoint::Terminal(_));
    let small = Spool { max_size: Some(Size(1 << 20)), when_full: None, ..config.spool };
    Ok(OutputWish {
        wish: Wish {
            pool: pool_name("pool", &output.pool)?,
            ..sizes(None, output.workers, output.ring_size, output.lines)?
        },
        spool: spool(&output.spool, if is_for_watching { &small } else { &config.spool })?,
    })
}

pub(super) fn spool(own: &Spool, general: &Spool) -> Result<SpoolSettings, Error> {
    let (max_size, sync_interval) = (own.max_size.or(general.max_size), own.sync_interval.or(general.sync_interval));
    Ok(SpoolSettings {
        max_size: limits::DISK_SPACE.or("max_size", max_size, Size(1 << 30)).at(&["spool"])?.0,
        when_full: own.when_full.or(general.when_full).unwrap_or_default(),
        sync_interval: limits::TIMER.or("sync_interval", sync_interval, Interval::seconds(5)).at(&["spool"])?.0,
    })
}

fn sizes(readers: Option<u32>, workers: Option<u32>, ring: Option<Size>, lines: Option<u32>) -> Result<Wish, Error> {
    if ring.is_some() && lines.is_some() {
        return Err(Error::given_twice("ring_size").at(&["lines"]));
    }
    Ok(Wish {
        readers: limits::PROCESSES.if_set("readers", readers)?,
        workers: limits::PROCESSES.if_set("workers", workers)?,
        ring_bytes: limits::RING_SIZE.if_set("ring_size", ring.or(lines.map(size_of_lines)))?.map(|size| size.0 as u32),
        ..Wish::default()
    })
}

fn pool_name(key: &str, name: &Option<PoolName>) -> Result<Option<String>, Error> {
    name.as_ref().map(|PoolName(name)| limits::name(name).map(|()| name.clone())).transpose().at(&[key])
}
