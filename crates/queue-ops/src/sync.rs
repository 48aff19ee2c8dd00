//! The primitives under [`Ring`](crate::ring::Ring). The model checker swaps in its own.

pub(crate) use std::sync::atomic::AtomicU64;

pub(crate) use doppio_process::sync::Mutex;
