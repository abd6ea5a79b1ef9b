//! Has the linker keep together the code that an ordinary daemon runs, and pack the relocations.
//!
//! The kernel maps a program's pages 64 KiB at a time, so scattered functions make nearly all of it resident.
//! `tests/bench/order-functions` makes the list. One that is out of date only costs memory.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=hot-functions");
    if variable("PROFILE") != "release" {
        return Ok(());
    }
    let (out, functions) = (variable("OUT_DIR"), fs::read_to_string("hot-functions")?);
    // A function goes with the first group that names it. The last serves a build whose hashes differ, as with another
    // compiler, but also takes the unused instances of each generic function.
    let listed = functions.split("\n\n").map(|group| BTreeSet::from_iter(group.lines()));
    let unhashed = functions.lines().filter_map(|name| name.get(..name.rfind("17h")? + 3)).collect();
    let sections = |name: &str| format!(" .text.{name}* .text.unlikely.{name}*");
    let group = |names: BTreeSet<&str>| format!("*({})\n", String::from_iter(names.into_iter().map(sections)));
    let groups = String::from_iter(listed.chain([unhashed]).map(group));
    let script = Path::new(&out).join("order.ld");
    // Every process also runs the C runtime's code, which would otherwise lie at both ends.
    let runtime = "KEEP(*(SORT_NONE(.init))) *(.plt) *crt*.o(.text .text.*)";
    fs::write(&script, format!("SECTIONS {{ .text.hot : {{\n{runtime}\n{groups}}} }} INSERT BEFORE .text;\n"))?;
    for argument in [format!("-T{}", script.display()), "-Wl,-z,pack-relative-relocs".to_owned()] {
        if works(&argument, Path::new(&out))? {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
    Ok(())
}

/// Some linkers take no script, and older C libraries no packed relocations. So it tries an empty program.
fn works(argument: &str, out: &Path) -> std::io::Result<bool> {
    let (source, program) = (out.join("trial.rs"), out.join("trial"));
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(["--target", &variable("TARGET"), &format!("-Clink-arg={argument}"), "-o"]).args([&program, &source]);
    let succeeds = |command: &mut Command| command.stderr(Stdio::null()).status().is_ok_and(|it| it.success());
    Ok(succeeds(&mut rustc) && succeeds(&mut Command::new(program)))
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
