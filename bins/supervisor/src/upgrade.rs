//! Moving to the installed binary: its trial, draining the children, executing it, and going back if it fails.
//!
//! No child runs across the `exec`, so no two releases ever share a channel or a queue.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::prctl;
use ringlog_ipc::handover::Handover;
use ringlog_ipc::planner::Planned;
use ringlog_ipc::upgrade::Release;
use ringlog_ipc::{SESSION_END_TIMEOUT, ToChild};

use crate::children::Slot;
use crate::reload::{Event, Stage};
use crate::upgrader::{Arrival, Next};
use crate::{Supervisor, status};

impl Supervisor {
    /// Takes every step of an upgrade that is due.
    pub(crate) fn advance_upgrade(&mut self) {
        let Err(error) = self.take_steps() else { return };
        (self.upgrader.trial, self.upgrader.next) = (None, None);
        self.reloader.hold_upgrade_at(None);
        self.refuse_upgrade(format!("{error:#}"));
    }

    fn take_steps(&mut self) -> Result<()> {
        let Supervisor { upgrader, daemon, reloader, requests, .. } = self;
        if let Some(outcome) = upgrader.trial.as_mut().and_then(|(trial, _)| trial.outcome()) {
            let config = upgrader.trial.take().map(|(_, config)| config);
            upgrader.next = Some(Next { release: outcome?, config, failure: None, draining: None });
        }
        if let Some(slot) = daemon.children.iter().find(|slot| slot.cannot_run())
            && let Some(release) = upgrader.arrival.as_mut().and_then(|arrival| arrival.previous.take())
        {
            let cause = slot.last_exit.as_deref().unwrap_or("it cannot be started");
            let failure = Some(format!("the new binary's {} keeps dying: {cause}", slot.id()));
            (upgrader.next, upgrader.arrival) = (Some(Next { release, config: None, failure, draining: None }), None);
        }
        let Some(next) = &mut upgrader.next else { return Ok(()) };
        ensure!(!reloader.is_stopping(), "the daemon is stopping");
        match (&next.draining, reloader.held_stage(daemon)) {
            (None, _) if reloader.is_changing() => {}
            (None, _) if next.config.as_ref().is_some_and(|config| *config != daemon.config.text) => {
                upgrader.next = None;
                upgrader.begin(daemon)?;
            }
            (None, _) => {
                let (plan, config) = (daemon.plan.clone(), &daemon.config);
                let (missing, tables) = (config.missing.clone(), config.tables.clone());
                let planned = Planned { plan, config: config.text.clone(), missing, tables };
                next.draining = Some((Instant::now(), Release::new(&daemon.children.binary, &planned)?));
                reloader.drain_for_upgrade(daemon, next.failure.is_some())?;
                daemon.children.broadcast(&ToChild::EndSessions);
            }
            // Whatever can take long is over before the readers stop.
            (Some((since, _)), Some(Stage::Outputs)) => {
                let has_sessions = daemon.children.iter().any(|slot| slot.own_connections() > 0);
                if !(requests.handlers.are_leaving() || has_sessions && since.elapsed() < SESSION_END_TIMEOUT) {
                    reloader.hold_upgrade_at(Some(Stage::Workers));
                }
            }
            (Some(_), Some(_)) => {
                let Err(error) = self.execute();
                self.requests.handlers.launchers.execute(&self.daemon.children.binary);
                return Err(error);
            }
            (Some(_), None) => {}
        }
        Ok(())
    }

    fn execute(&mut self) -> Result<std::convert::Infallible> {
        let Supervisor { upgrader, daemon, reloader, requests, control, timers, .. } = self;
        let Next { release, failure, draining, .. } = upgrader.next.take().context("no binary was tried")?;
        requests.handlers.end_all(daemon);
        release.check()?;
        requests.handlers.launchers.execute(&release.binary);
        daemon.own_log.flush();
        let (mut handover, previous) = (Handover::default(), draining.filter(|_| failure.is_none()).map(|it| it.1));
        handover.put("next", &release)?;
        handover.put("previous", &previous)?;
        handover.put("failure", &failure)?;
        handover.put("version", &env!("CARGO_PKG_VERSION"))?;
        handover.put("must_reload", &reloader.is_reloading())?;
        handover.put("installed", &upgrader.installed.as_ref().map(|path| path.as_os_str()))?;
        handover.put("name", &ringlog_sys::process::own_name()?)?;
        handover.put("launchers", &requests.handlers.launchers)?;
        handover.put("clients", &control.to_hand_over())?;
        handover.put("timers", &timers)?;
        handover.put("restarts", &Vec::from_iter(daemon.children.iter().map(Slot::history)))?;
        daemon.hand_over(&mut handover)?;
        let error = handover.execute(&release.binary, &Vec::from_iter(std::env::args_os()));
        Err(error).context("cannot execute the new binary")
    }

    /// In the new binary, once it has a plan in force.
    pub(crate) fn take_over(&mut self, handover: &mut Handover, differs: bool) {
        // The kernel has named this process after a descriptor.
        let _ = prctl::set_name(&handover.take_or_default::<std::ffi::CString>("name"));
        self.upgrader.installed =
            handover.take_or_default::<Option<std::ffi::OsString>>("installed").map(PathBuf::from);
        (self.requests.handlers.launchers, self.timers) =
            (handover.take_or_default("launchers"), handover.take_or_default("timers"));
        self.control.take_over(handover.take_or_default("clients"));
        self.advance();
        self.daemon.children.take_histories(handover.take_or_default("restarts"));
        let (previous, version) = (handover.take_or_default("previous"), handover.take_or_default("version"));
        let (failure, must_reload) =
            (handover.take_or_default("failure"), handover.take_or_default::<bool>("must_reload") || differs);
        self.upgrader.arrival = Some(Arrival { previous, version, failure, must_reload });
    }

    /// The children have got ready for the first time.
    pub(crate) fn end_upgrade(&mut self) {
        let Some(Arrival { version, failure, must_reload, .. }) = self.upgrader.arrival.take() else { return };
        let planning = must_reload.then(|| self.reloader.reload(&self.daemon).ok()).flatten();
        if let Some(failure) = failure {
            self.requests.handlers.launchers.execute(&self.daemon.children.binary);
            return self.refuse_upgrade(failure);
        }
        tracing::info!("upgraded in place from ringlogd {version} to {}", env!("CARGO_PKG_VERSION"));
        self.daemon.config.reload_error = None;
        self.daemon.instance.publish(&status::gather(&self.daemon, self.reloader.state()));
        self.control.notify(&Event::Upgraded(Ok(planning)));
    }

    fn refuse_upgrade(&mut self, reason: String) {
        tracing::error!("the upgrade failed, and the old binary goes on:");
        reason.lines().for_each(|line| tracing::error!("{line}"));
        self.control.notify(&Event::Upgraded(Err(format!("nothing was upgraded: {reason}"))));
    }
}
