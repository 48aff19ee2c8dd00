//! A static that is computed on first use.

use std::ops::Deref;
use std::sync::OnceLock;

use crate::delay_fork;

/// Like the standard library's, except that a fork waits for the value to be computed.
#[derive(Debug)]
pub struct LazyLock<T> {
    value: OnceLock<T>,
    compute: fn() -> T,
}

impl<T> LazyLock<T> {
    /// A value that `compute` will give.
    pub const fn new(compute: fn() -> T) -> Self {
        Self { value: OnceLock::new(), compute }
    }
}

impl<T> Deref for LazyLock<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value.get().unwrap_or_else(|| {
            let _fork = delay_fork();
            self.value.get_or_init(self.compute)
        })
    }
}
