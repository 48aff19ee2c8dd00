//! Limits on the definitions that are read.

use anyhow::{Context, Result};

/// How deep messages may nest. It is protobuf's own limit, so no deeper file ever loaded.
pub(crate) const MAX_DEPTH: usize = 100;

pub(crate) const MAX_FILE_BYTES_VARIABLE: &str = "DOPPIO_MAX_FILE_BYTES";
pub(crate) const MAX_MESSAGES_VARIABLE: &str = "DOPPIO_MAX_MESSAGES";

pub(crate) fn max_file_bytes() -> Result<u64> {
    from_environment(MAX_FILE_BYTES_VARIABLE, 8 << 30)
}

/// An empty message takes two bytes in a file and hundreds in memory.
pub(crate) fn max_messages() -> Result<u64> {
    from_environment(MAX_MESSAGES_VARIABLE, 4_000_000)
}

fn from_environment(variable: &str, default: u64) -> Result<u64> {
    let Ok(text) = std::env::var(variable) else { return Ok(default) };
    text.parse().with_context(|| format!("{variable}: expected a whole number, found `{text}`"))
}
