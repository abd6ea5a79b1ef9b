//! The variants of release 0.1 that have since been renamed. `ringlogd::protocol` has the old names of the types.

#![allow(non_snake_case, non_upper_case_globals)]

use crate::assignment::Descriptor;
use crate::messages::FromChild;

impl Descriptor {
    #[deprecated = "use `RecvBuffer`"]
    pub const Landing: Self = Self::RecvBuffer;

    #[deprecated = "use `DataWaker`"]
    pub fn DataBell(queue: String) -> Self {
        Self::DataWaker(queue)
    }

    #[deprecated = "use `RoomWaker`"]
    pub fn RoomBell(queue: String) -> Self {
        Self::RoomWaker(queue)
    }
}

impl FromChild {
    #[deprecated = "use `Confirmed`"]
    pub fn Obeyed(number: u64) -> Self {
        Self::Confirmed(number)
    }
}
