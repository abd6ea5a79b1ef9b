//! Hints to the processor. A ring is larger than its caches, and the wait for it can pass while other work is done.

/// Four lines of the cache, which is about as much as one record takes.
const STEP_BYTES: usize = 256;
const DISTANCE: usize = 2048;

/// Bytes that will be read soon.
#[derive(Clone, Copy, Default)]
pub struct Upcoming {
    pub(crate) next: usize,
    pub(crate) end: usize,
}

impl Upcoming {
    /// Has a few of them fetched, and returns the rest.
    #[inline(always)]
    pub fn fetch_some(self) -> Self {
        if self.next < self.end {
            fetch::<false>(self.next);
        }
        Upcoming { next: self.next + STEP_BYTES, ..self }
    }
}

/// For a writer that has come to `place`, and goes on upwards. Another processor may have read there last.
#[inline(always)]
pub(crate) fn after(place: *const u8) {
    fetch::<true>(place.addr().wrapping_add(DISTANCE));
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
fn fetch<const TO_WRITE: bool>(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: these take any address and change nothing. A processor that has no `prefetchw` passes over it.
    unsafe {
        macro_rules! four_lines {
            ($hint:literal) => {
                std::arch::asm!(
                    concat!($hint, " [{0}]; ", $hint, " [{0} + 64]; ", $hint, " [{0} + 128]; ", $hint, " [{0} + 192]"),
                    in(reg) address,
                    options(nomem, nostack, preserves_flags),
                )
            };
        }
        if TO_WRITE { four_lines!("prefetchw") } else { four_lines!("prefetcht1") }
    }
}
