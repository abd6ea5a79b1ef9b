//! Destinations other than files. A new one implements the trait in `driver.rs`, and has an arm in [`open`].

pub mod dead_letters;
mod deadline;
pub mod driver;
#[cfg(feature = "kafka")]
mod kafka;
pub mod monitor;
mod notify;
mod program;
mod relay;
mod settings;
mod status;
mod store;

use std::rc::Rc;

use anyhow::Result;
use monitor::Monitor;
use relay::{Encoding, Medium};
use ringlog_child::ChildContext;
use ringlog_plan::{Destination, Output, Plan};

pub fn open(child: &ChildContext, output: &Output) -> Result<Monitor> {
    let status = Rc::new(status::Status::new(child.link.clone(), &output.name));
    let network = |to, medium, encoding, window| relay::to_network(&status, to, medium, encoding, window);
    let device = |path, medium, encoding| relay::to_device(&status, path, medium, encoding);
    let driver = match &output.to {
        Destination::Udp(to) => network(to, Medium::Udp, Encoding::Bare, None),
        Destination::Tcp(to) => network(to, Medium::Tcp, to.framing.into(), None),
        Destination::Relp(to) => network(to, Medium::Tcp, Encoding::Bare, Some(to.window as usize)),
        Destination::Unix { path } => device(path, Medium::UnixDatagram, Encoding::Bare),
        Destination::UnixStream { path, framing } => device(path, Medium::UnixStream, Encoding::from(*framing)),
        Destination::Fifo { path, .. } => device(path, Medium::Fifo, Encoding::Lines),
        Destination::Tty { path } => device(path, Medium::Terminal, Encoding::Terminal),
        Destination::Stdout(_) => device("standard output".as_ref(), Medium::Stdout, Encoding::Lines),
        Destination::Notify { .. } => notify::open(status.clone()),
        Destination::Program(target) => program::open(child, output, target, status.clone()),
        #[cfg(feature = "kafka")]
        Destination::Kafka(target) => kafka::open(child, target, status.clone()),
        #[cfg(not(feature = "kafka"))]
        Destination::Kafka(_) => return Err(without_kafka(output)),
        Destination::Elasticsearch(target) => store::to_elasticsearch(child, output, target, status.clone()),
        Destination::Otlp(target) => store::to_otlp(child, target, status.clone()),
        Destination::Loki(target) => store::to_loki(child, target, status.clone()),
        Destination::Http(target) => store::to_http(target, status.clone()),
        Destination::File(_) => anyhow::bail!("output {}: a file has no queue of its own", output.name),
    };
    Ok(Monitor::new(driver, status, output.dead_letters.clone()))
}

/// Refuses a plan with a destination that this build leaves out.
pub fn check_build(plan: &Plan) -> Result<()> {
    let is_left_out = |output: &&Output| matches!(output.to, Destination::Kafka(_)) && !cfg!(feature = "kafka");
    plan.outputs.iter().find(is_left_out).map_or(Ok(()), |output| Err(without_kafka(output)))
}

fn without_kafka(output: &Output) -> anyhow::Error {
    anyhow::anyhow!("output {}: this ringlogd was built without Kafka; build it with `--features kafka`", output.name)
}
