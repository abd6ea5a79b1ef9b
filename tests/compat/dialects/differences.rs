//! Where rsyslog and ringlogd could read one message or setting in two ways.
