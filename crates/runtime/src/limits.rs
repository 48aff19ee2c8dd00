//! The limits that keep a stranger's model from exhausting the machine.
//!
//! Each holds for the whole process, and starts from an environment variable.
//!
//! ```
//! use doppio::limits::MAX_MESSAGES;
//! use doppio::prelude::*;
//!
//! MAX_MESSAGES.set(2)?;
//! assert!(NetDef::from_text("op {}").is_ok());
//! assert!(NetDef::from_text("op {} op {}").is_err());
//! # anyhow::Ok(())
//! ```

use anyhow::Result;
pub use doppio_net::{MAX_NESTING, MAX_THREADS};
pub use doppio_proto::{MAX_FILE_BYTES, MAX_MESSAGE_DEPTH, MAX_MESSAGES};
pub use doppio_queue_ops::MAX_QUEUE_CAPACITY;
pub use doppio_tensor::{Limit, MAX_TENSOR_BYTES};

/// Every limit.
pub fn all() -> impl Iterator<Item = &'static Limit> {
    [
        &MAX_FILE_BYTES,
        &MAX_MESSAGES,
        &MAX_MESSAGE_DEPTH,
        &MAX_NESTING,
        &MAX_TENSOR_BYTES,
        &MAX_QUEUE_CAPACITY,
        &MAX_THREADS,
    ]
    .into_iter()
}

/// Reads doppio's environment variables now, so that an invalid one is reported before it first matters.
///
/// # Errors
/// If a variable has a value that it cannot take, such as a number outside its limit's range.
pub fn check_environment() -> Result<()> {
    doppio_cpu_backend::__private::check_environment().map_err(anyhow::Error::msg)?;
    all().try_for_each(|limit| limit.get().map(drop))
}
