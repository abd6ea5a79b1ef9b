//! How much of its rate each sender has spent, in messages or in bytes.

use std::collections::HashMap;

use ringlog_plan::Rate;

use super::{Class, MAX_SENDERS, Sender};

const SECOND: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Rates {
    /// The nanosecond until which each rate is spent.
    spent_until: HashMap<(Sender, Class), u64>,
    swept_at: u64,
}

/// A rate, and whose it is.
#[derive(Clone, Copy)]
pub struct Limit {
    pub owner: Sender,
    pub rate: Rate,
}

impl Rates {
    /// The error is whose rate was spent already. An amount above the burst takes all of it, and leaves a debt.
    pub fn spend(&mut self, limit: Limit, class: Class, amount: u64, input: usize, now: u64) -> Result<(), Sender> {
        let Limit { mut owner, rate } = limit;
        let is_full = |table: &HashMap<_, _>| table.len() >= MAX_SENDERS && !table.contains_key(&(owner, class));
        if is_full(&self.spent_until) && now - self.swept_at >= SECOND {
            self.swept_at = now;
            self.spent_until.retain(|_, until| *until > now);
        }
        if is_full(&self.spent_until) && !matches!(owner, Sender::Tenant(_)) {
            owner = Sender::Others { input };
        }
        let time_for = |amount: u64| amount * SECOND / u64::from(rate.per_second.max(1));
        let (cost, most) = (time_for(amount), time_for(rate.burst.max(1).into()));
        let spent_until = self.spent_until.entry((owner, class)).or_default();
        if spent_until.saturating_sub(now) + cost.min(most) > most {
            return Err(owner);
        }
        *spent_until = now.max(*spent_until) + cost;
        Ok(())
    }
}
