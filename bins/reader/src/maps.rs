//! Tables that follow their contents down again after a burst.

use std::collections::HashMap;
use std::hash::Hash;

/// To be called after a removal. It rehashes too rarely to add to the cost of one.
pub fn shrink_if_sparse<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > 8 * map.len() + 256 {
        map.shrink_to(2 * map.len());
    }
}
