//! Who sent a local line: which `auth` lines are proven, and what becomes of the others.
