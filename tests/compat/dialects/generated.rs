//! Seeded RainerScript programs and messages give the same bytes in rsyslog and in ringlogd.
