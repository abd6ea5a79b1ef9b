//! The names of release 0.1 that have since changed.

#[deprecated = "use `ToChild`"]
pub type Order = ringlog_ipc::ToChild;
#[deprecated = "use `FromChild`"]
pub type Report = ringlog_ipc::FromChild;
#[deprecated = "use `CounterKind`"]
pub type Tally = ringlog_ipc::CounterKind;
#[deprecated = "use `NameCommand`"]
pub type NameOrder = ringlog_ipc::names::NameCommand;
#[deprecated = "use `RotationCommand`"]
pub type RotationOrder = ringlog_ipc::rotation::RotationCommand;
#[deprecated = "use `CANNOT_RUN`"]
pub const UNFIT: u8 = ringlog_ipc::CANNOT_RUN;
