//! rsyslog's input and output modules, output channels and limits on actions.
