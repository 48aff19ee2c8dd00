//! Upper bounds that keep a bad file from exhausting the machine.

use std::ffi::OsStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};

/// The most bytes that one tensor may take: 16 GiB, or `DOPPIO_MAX_TENSOR_BYTES`.
pub static MAX_TENSOR_BYTES: Limit =
    Limit::new("DOPPIO_MAX_TENSOR_BYTES", 16 << 30, "bytes in one tensor");

/// An upper bound for the whole process, which an environment variable or a call can change.
///
/// ```
/// use doppio_tensor::{DType, MAX_TENSOR_BYTES, Tensor};
///
/// MAX_TENSOR_BYTES.set(4000)?;
/// assert!(Tensor::zeros(DType::F32, &[1000]).is_ok());
/// assert!(Tensor::zeros(DType::F32, &[1001]).is_err());
/// # anyhow::Ok(())
/// ```
#[derive(Debug)]
pub struct Limit {
    variable: &'static str,
    default: usize,
    ceiling: usize,
    unit: &'static str,
    /// Zero until it is read or set.
    value: AtomicUsize,
}

impl Limit {
    /// A limit of `default`, unless `variable` is set. `unit` is the plural of the thing counted.
    pub const fn new(variable: &'static str, default: u64, unit: &'static str) -> Self {
        let default = if default > usize::MAX as u64 { usize::MAX } else { default as usize };
        Self { variable, default, ceiling: usize::MAX, unit, value: AtomicUsize::new(0) }
    }

    /// Keeps the limit from being raised past `ceiling`.
    #[must_use]
    pub const fn with_ceiling(self, ceiling: usize) -> Self {
        Self { ceiling, ..self }
    }

    /// The name of the environment variable.
    pub fn variable(&self) -> &'static str {
        self.variable
    }

    /// The present bound. The first call reads the variable, and fails if it is not a valid number.
    #[inline]
    pub fn get(&self) -> Result<usize> {
        match self.value.load(Relaxed) {
            0 => self.start_from(&std::env::var_os(self.variable).unwrap_or_default()),
            value => Ok(value),
        }
    }

    /// Changes the bound, whatever the variable says. Fails for zero, or past the ceiling.
    pub fn set(&self, value: usize) -> Result<()> {
        ensure!(self.allows(value), self.invalid(value));
        self.value.store(value, Relaxed);
        Ok(())
    }

    /// Fails, saying how to raise the bound, if `count` is past it.
    #[inline]
    pub fn check(&self, count: usize) -> Result<()> {
        if count <= self.value.load(Relaxed) { Ok(()) } else { self.check_slowly(count) }
    }

    #[cold]
    fn check_slowly(&self, count: usize) -> Result<()> {
        let (limit, Self { variable, unit, .. }) = (self.get()?, self);
        ensure!(
            count <= limit,
            "{count} {unit} exceed the limit of {limit}; set {variable} to raise it"
        );
        Ok(())
    }

    #[cold]
    fn start_from(&self, given: &OsStr) -> Result<usize> {
        let value = match given.to_string_lossy().trim() {
            "" => self.default,
            text => {
                let value = text.parse().ok().filter(|&value| self.allows(value));
                value.with_context(|| self.invalid(text))?
            }
        };
        Ok(self.value.compare_exchange(0, value, Relaxed, Relaxed).err().unwrap_or(value))
    }

    fn allows(&self, value: usize) -> bool {
        (1..=self.ceiling).contains(&value)
    }

    fn invalid(&self, found: impl std::fmt::Display) -> String {
        let range = match self.ceiling {
            usize::MAX => "of at least 1".to_owned(),
            ceiling => format!("from 1 to {ceiling}"),
        };
        format!("{}: expected a whole number {range}, found `{found}`", self.variable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit() -> Limit {
        Limit::new("DOPPIO_MAX_EXAMPLES", 5, "examples").with_ceiling(9)
    }

    #[test]
    fn a_variable_holds_a_whole_number_in_range_or_nothing() {
        let read = |text: &str| limit().start_from(text.as_ref()).map_err(|e| e.to_string());
        assert_eq!(["", "9", " 1\r"].map(read), [Ok(5), Ok(9), Ok(1)]);
        for text in ["0", "10", "-1", "1e3", "4GB"] {
            let expected = "DOPPIO_MAX_EXAMPLES: expected a whole number from 1 to 9";
            assert_eq!(read(text), Err(format!("{expected}, found `{text}`")));
        }
    }

    #[test]
    fn the_bound_itself_is_allowed_and_can_be_moved() {
        let limit = limit();
        assert!(limit.check(5).is_ok());
        assert_eq!(
            limit.check(6).unwrap_err().to_string(),
            "6 examples exceed the limit of 5; set DOPPIO_MAX_EXAMPLES to raise it"
        );
        limit.set(6).unwrap();
        assert!(limit.check(6).is_ok() && limit.set(0).is_err() && limit.set(10).is_err());
    }
}
