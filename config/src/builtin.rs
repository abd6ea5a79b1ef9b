//! The configs that need no file.

use std::path::Path;

use crate::machine::{Machine, ThisMachine};
use crate::written::{Config, Destination, File, Id, Input, Output, TcpInput, UdpInput, UnixInput};
use crate::{Opener, Translation};

const STANDALONE_ADDRESS: &str = "127.0.0.1:5514";

/// Everything under one directory: `log.sock` and loopback port 5514 into `messages`.
pub fn standalone(dir: &Path) -> Config {
    let inputs = [
        ("local", Input::Unix(UnixInput { path: dir.join("log.sock"), ..Default::default() })),
        ("udp", Input::Udp(UdpInput { listen: STANDALONE_ADDRESS.into(), ..Default::default() })),
        ("tcp", Input::Tcp(TcpInput { listen: STANDALONE_ADDRESS.into(), ..Default::default() })),
    ];
    let messages = Output::new(Destination::File(File { seal: true, ..File::literal(&dir.join("messages")) }));
    Config {
        run_dir: Some(dir.join("run")),
        state_dir: Some(dir.join("state")),
        inputs: inputs.into_iter().map(|(name, input)| (name.to_owned(), input)).collect(),
        outputs: [("messages".to_owned(), messages)].into(),
        ..Config::default()
    }
}

/// What root gets with no config file: `system.ron`, less any group that this machine lacks.
pub fn system() -> Config {
    let read = Opener::default().read_printed(include_str!("../system.ron")).and_then(Translation::whole);
    let mut config = read.expect("a test loads system.ron").config;
    for output in config.outputs.values_mut() {
        if let Destination::File(file) = &mut output.to {
            file.group.take_if(|group| matches!(group, Id::Name(name) if ThisMachine::default().gid(name).is_none()));
        }
    }
    config
}
