//! Stopped daemons, deep homes, full disks and nested calls.
