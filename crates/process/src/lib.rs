//! What doppio needs to know about the process that it runs in. Internal: it may change in any
//! release.
//!
//! Most of it is about `fork`. The child gets a copy of all memory but only the thread that forked,
//! and it shares open files with its parent. So every resource takes one of these forms:
//!
//! | resource | form | in the child |
//! | --- | --- | --- |
//! | data that threads share | the locks of [`sync`] | usable, as the fork waits for writers |
//! | threads that can be started again | [`PerProcess`] | made anew on first use |
//! | a transaction, a connection, a device | [`ProcessBound`] or [`Origin`] | an error |
#![warn(missing_debug_implementations)]
#![cfg_attr(not(unix), allow(dead_code, reason = "nothing forks"))]

mod bound;
mod gate;
#[cfg(unix)]
mod handlers;
mod heap;
mod origin;
mod per_process;
#[cfg_attr(target_family = "wasm", path = "no_signals.rs")]
pub mod signals;
pub mod sync;

pub use bound::ProcessBound;
pub use gate::{ForkGuard, allow_fork, delay_fork, fork_is_waiting};
pub use heap::release_free_memory;
pub use origin::{AtomicOrigin, Forked, Origin};
pub use per_process::PerProcess;
