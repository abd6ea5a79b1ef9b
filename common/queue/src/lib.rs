//! Queues between processes: a ring in shared memory that spills to a spool.
