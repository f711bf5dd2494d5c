//! The part of parchin that decides: no I/O, no clock, no async.
