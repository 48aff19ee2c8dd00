//! Reading keys.

use anyhow::{Result, ensure};
use doppio_function_registry::FuncConfig;

/// The key `name`, which must be at least 1.
pub(crate) fn count(keys: &FuncConfig, name: &str, default: i32) -> Result<usize> {
    let count: i32 = keys.get_or(name, default)?;
    ensure!(count > 0, "`{name}` must be positive, found {count}");
    Ok(count as usize)
}
