//! What an administrator does on the day of the switch.
