//! The descriptors that go with a child's assignment. Everything that a child is given is listed here.

use std::os::fd::AsFd;

use anyhow::{Context, Result};
use ringlog_ipc::assign::scratch_files;
use ringlog_ipc::streams::is_kept;
use ringlog_ipc::{Content, Descriptor};

use crate::children::Descriptors;
use crate::daemon::Daemon;

/// What the child in a slot is given with its assignment.
pub fn descriptors(daemon: &Daemon, index: usize) -> Result<Descriptors> {
    let (children, store, settings) = (&daemon.children, &daemon.queues, &daemon.plan.settings);
    let (slot, mut missing_spools) = (&children[index], Vec::new());
    let mut all = Vec::from_iter(daemon.instance.monitor_sockets.descriptors(&slot.assignment)?);
    for input in slot.assignment.read_inputs() {
        let source = slot.sources.get(&input.name).context("its input is closed")?;
        all.push((Descriptor::Source(input.name.clone()), source.descriptor.try_clone()?));
        if is_kept(&input.source) {
            all.extend(source.streams.borrow_mut().descriptors(&input.name)?);
        }
    }
    if let Some(tables) = &slot.tables {
        all.push((Descriptor::Tables, tables.try_clone()?.into()));
    }
    // Housekeeping reports one that cannot be made, and starts again once it can.
    let stores = slot.assignment.stores().iter();
    all.extend(stores.filter_map(|&store| Some((Descriptor::Store(store), store.provide(settings).ok()?.into()))));
    // An inherited queue is removed once it is empty.
    let takes = slot.assignment.takes.iter().filter(|queue| store.get(&queue.name).is_some());
    let gives = slot.assignment.gives.iter().map(|queue| (&queue.name, &queue.content, true));
    for (name, content, gives) in takes.map(|queue| (&queue.name, &queue.content, false)).chain(gives) {
        let (stored, key) = (store.get(name).context("its queue is gone")?, || name.clone());
        all.push((Descriptor::Ring(key()), store.open_part(name, "ring", gives)?.into()));
        all.push((Descriptor::Cursor(key()), store.open_part(name, "cursor", !gives)?.into()));
        all.push((Descriptor::Lock(key()), store.open_lock(name, if gives { "producer" } else { "consumer" })?.into()));
        let (data, room) = (&stored.data_waker, &stored.room_waker);
        let (data, room) = if gives { (&data.1, &room.0) } else { (&data.0, &room.1) };
        all.push((Descriptor::DataWaker(key()), data.as_fd().try_clone_to_owned()?));
        all.push((Descriptor::RoomWaker(key()), room.as_fd().try_clone_to_owned()?));
        // A reader asks for each segment instead.
        if !stored.name.has_spool() || gives && *content == Content::Messages {
            continue;
        }
        match store.open_spool(name) {
            // A producer may spill only where its consumer can follow.
            Ok(_) if gives && children.iter().any(|slot| slot.lacks_spool(name)) => missing_spools.push(key()),
            Ok(dir) => all.push((Descriptor::Spool(key()), dir.into())),
            Err(error) if gives => {
                let state_dir = settings.state_dir.display();
                tracing::warn!("cannot create a spool in {state_dir}: {error}; a full queue will drop records");
                missing_spools.push(key());
            }
            // Its producer is given none either.
            Err(_) => missing_spools.push(key()),
        }
    }
    for (descriptor, name, size) in scratch_files(&slot.assignment) {
        let file = store.open_scratch(&name, size).with_context(|| format!("cannot create {name} in run_dir"))?;
        all.push((descriptor, file.into()));
    }
    Ok((all, missing_spools))
}
