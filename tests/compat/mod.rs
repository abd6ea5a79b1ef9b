//! ringlogd beside other syslog daemons, and in their place.

mod dialects;
mod relay_peers;
mod released_api;
