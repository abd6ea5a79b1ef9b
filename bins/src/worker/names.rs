//! The names of senders' addresses.

use std::net::IpAddr;

use crate::child::{Kit, Received};

pub struct Names;

impl Names {
    pub fn new(_kit: &Kit) -> Self {
        Names
    }

    pub fn host_of(&mut self, _peer: IpAddr) -> Option<&str> {
        None
    }

    pub fn tend(&mut self) {}

    pub fn obey(&mut self, _order: &Received) {}
}
