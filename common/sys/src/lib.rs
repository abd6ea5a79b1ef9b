//! System calls, shared memory and the sandbox, behind safe interfaces.
