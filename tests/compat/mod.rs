//! ringlogd beside other syslog daemons, and in their place.

mod dialects;
mod older_spellings;
mod relay_peers;
mod released_api;
