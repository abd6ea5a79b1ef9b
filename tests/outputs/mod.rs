//! Which records go where, in what form, and how each kind of destination behaves.

mod devices;
mod dynamic_paths;
mod failover;
mod fields;
mod files;
mod filters;
mod formats;
mod kafka;
mod many_files;
mod notify;
mod programs;
mod relay_names;
mod relays;
mod relp;
mod rotation;
mod selectors;
mod shared_relays;
mod stdout;
mod stores;
mod tables;
mod throttle;
mod udp_options;
