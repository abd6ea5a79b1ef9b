//! Writes the man pages and shell completions into a `share` directory. `init/install` runs it.
//!
//! It is an example so that `cargo install` leaves it out, and the programs do not carry it.

mod markdown;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::{Generator, Shell};

const SOURCE: &str = concat!("ringlogd ", env!("CARGO_PKG_VERSION"));

/// The pages of the manual that make up ringlogd.ron(5).
const CONFIG_PAGES: [&str; 9] = [
    include_str!("../../../../docs/configuration.md"),
    include_str!("../../../../docs/filters.md"),
    include_str!("../../../../docs/fields.md"),
    include_str!("../../../../docs/parsers.md"),
    include_str!("../../../../docs/tables.md"),
    include_str!("../../../../docs/formats.md"),
    include_str!("../../../../docs/pools.md"),
    include_str!("../../../../docs/monitoring.md"),
    include_str!("../../../../docs/senders.md"),
];

/// The sections of ringlogd(8) that its command line does not give.
const DAEMON_SECTIONS: &str = include_str!("ringlogd.md");
const MAIN_PAGES: [&str; 4] = ["ringlogd(8)", "ringlogd.ron(5)", "ringlogctl(8)", "ringlog-pipe(1)"];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [share, prefix] = &arguments[..] else { anyhow::bail!("usage: manuals SHARE_DIR PREFIX") };
    let (share, prefix) = (Path::new(share), &*prefix.to_string_lossy());
    let programs = [
        (ringlogd::daemon::Options::command(), "8"),
        (ringlogd::ctl::Options::command(), "8"),
        (ringlogd::pipe::Options::command(), "1"),
    ];
    for (program, section) in programs {
        write_completions(share, program.clone())?;
        let mut program = program.disable_help_subcommand(true);
        program.build();
        write_man_pages(share, prefix, &program, section)?;
    }
    let examples = format!("[{prefix}/share/ringlogd/examples");
    let installed =
        |page: &str| page.replace("[config/examples", &examples).replace("[config/", &format!("{examples}/"));
    let body = CONFIG_PAGES.map(|page| markdown::to_roff(&installed(page))).concat();
    let head = format!(".TH ringlogd.ron 5 \"\" \"{SOURCE}\"\n.SH NAME\nringlogd.ron \\- the config of ringlogd\n");
    write(&share.join("man/man5/ringlogd.ron.5"), [head, body, see_also("ringlogd.ron", prefix)].concat().as_bytes())
}

/// A page for the command, and one for each subcommand.
fn write_man_pages(share: &Path, prefix: &str, command: &Command, section: &str) -> Result<()> {
    let page = clap_mangen::Man::new(command.clone().override_usage(synopsis(command))).section(section).source(SOURCE);
    let (name, mut text) = (command.get_display_name().unwrap_or(command.get_name()), Vec::new());
    page.render(&mut text)?;
    if name == "ringlogd" {
        text.extend(markdown::to_roff(&DAEMON_SECTIONS.replace("PREFIX", prefix)).as_bytes());
    }
    text.extend(see_also(name, prefix).as_bytes());
    write(&share.join(format!("man/man{section}")).join(page.get_filename()), &text)?;
    command.get_subcommands().try_for_each(|subcommand| write_man_pages(share, prefix, subcommand, section))
}

/// The usage line with every option spelt out. `clap_mangen`'s own leaves out their values.
fn synopsis(command: &Command) -> String {
    let optional = command.get_arguments().filter(|a| !a.is_positional() && !a.is_required_set() && !a.is_hide_set());
    let options: Vec<String> = optional.map(|option| format!("[{option}]")).collect();
    let usage = command.clone().render_usage().to_string();
    usage.trim_start_matches("Usage: ").replace("[OPTIONS]", &options.join(" "))
}

fn see_also(own_name: &str, prefix: &str) -> String {
    let others = MAIN_PAGES.into_iter().filter(|page| page.split('(').next() != Some(own_name));
    let others = others.collect::<Vec<_>>().join(", ");
    markdown::to_roff(&format!("# SEE ALSO\n\n{others}, and the manual in `{prefix}/share/doc/ringlogd`"))
}

fn write_completions(share: &Path, mut command: Command) -> Result<()> {
    let name = command.get_name().to_owned();
    let shells = [
        (Shell::Bash, "bash-completion/completions", name.clone()),
        (Shell::Fish, "fish/vendor_completions.d", Shell::Fish.file_name(&name)),
        (Shell::Zsh, "zsh/site-functions", Shell::Zsh.file_name(&name)),
    ];
    shells.into_iter().try_for_each(|(shell, dir, file)| {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, &name, &mut script);
        write(&share.join(dir).join(file), &script)
    })
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let dir = path.parent().map_or(Ok(()), fs::create_dir_all);
    dir.and_then(|()| fs::write(path, bytes)).with_context(|| format!("cannot write {}", path.display()))
}
