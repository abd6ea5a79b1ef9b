//! The names of release 0.1 that have since changed.

use crate::position::SourceOffset;
use crate::waker::Waker;

#[deprecated = "use `Waker`"]
pub type Bell = Waker;
#[deprecated = "use `SourceOffset`"]
pub type Mark = SourceOffset;

impl Waker {
    #[deprecated = "use `wake`"]
    pub fn ring(&self) {
        self.wake();
    }

    #[deprecated = "use `clear`"]
    pub fn silence(&self) {
        self.clear();
    }
}
