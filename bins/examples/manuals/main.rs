//! Writes the man pages and shell completions into a `share` folder. `init/install` runs it.
//!
//! It is an example so that `cargo install` leaves it out, and the programs do not carry it.

mod markdown;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::{Generator, Shell};

const SOURCE: &str = concat!("ringlogd ", env!("CARGO_PKG_VERSION"));

/// The pages of the manual that make up ringlogd.ron(5).
const CONFIG_PAGES: [&str; 4] = [
    include_str!("../../../docs/configuration.md"),
    include_str!("../../../docs/filters.md"),
    include_str!("../../../docs/formats.md"),
    include_str!("../../../docs/pools.md"),
];

const SEE_ALSO: &str = ".SH \"SEE ALSO\"\n\
    ringlogd(8), ringlogd.ron(5), ringlogctl(8), ringlog\\-pipe(1), and the manual in share/doc/ringlogd\n";

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("usage: manuals SHARE_DIR")?);
    let programs = [
        (ringlogd::daemon::Options::command(), "8"),
        (ringlogd::ctl::Options::command(), "8"),
        (ringlogd::pipe::Options::command(), "1"),
    ];
    for (program, section) in programs {
        write_completions(&share, program.clone())?;
        let mut program = program.disable_help_subcommand(true);
        program.build();
        write_man_pages(&share, &program, section)?;
    }
    let body = CONFIG_PAGES.map(markdown::to_roff).concat();
    let head = format!(".TH ringlogd.ron 5 \"\" \"{SOURCE}\"\n.SH NAME\nringlogd.ron \\- the config of ringlogd\n");
    write(&share.join("man/man5/ringlogd.ron.5"), [&head, &body, SEE_ALSO].concat().as_bytes())
}

/// A page for the command, and one for each subcommand.
fn write_man_pages(share: &Path, command: &Command, section: &str) -> Result<()> {
    let page = clap_mangen::Man::new(command.clone()).section(section).source(SOURCE);
    let mut text = Vec::new();
    page.render(&mut text)?;
    text.extend(SEE_ALSO.as_bytes());
    write(&share.join(format!("man/man{section}")).join(page.get_filename()), &text)?;
    command.get_subcommands().try_for_each(|subcommand| write_man_pages(share, subcommand, section))
}

fn write_completions(share: &Path, mut command: Command) -> Result<()> {
    let name = command.get_name().to_owned();
    let shells = [
        (Shell::Bash, "bash-completion/completions", name.clone()),
        (Shell::Fish, "fish/vendor_completions.d", Shell::Fish.file_name(&name)),
        (Shell::Zsh, "zsh/site-functions", Shell::Zsh.file_name(&name)),
    ];
    shells.into_iter().try_for_each(|(shell, folder, file)| {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, &name, &mut script);
        write(&share.join(folder).join(file), &script)
    })
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::write(path, bytes)).with_context(|| format!("cannot write {}", path.display()))
}
