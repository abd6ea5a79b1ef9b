//! What survives kills, reboots, outages, full disks and damaged files.

mod chaos;
mod connections;
mod damage;
mod fleet;
mod full_disks;
mod kills;
mod moved_storage;
mod poison;
mod relay_spools;
mod run_dir;
mod spools;
mod stored_formats;
mod waiting_lines;
