//! Reducing an array over some of its axes, and the gradients of that.

mod backward;
#[cfg(any(test, feature = "testing"))]
mod cases;
mod forward;

use anyhow::{Result, anyhow};
use doppio_function_registry::BufferArg;
use doppio_kernels::reduce::Foldable;
use doppio_tensor::Scalar;

/// The least that is worth handing to another thread.
const TASK_ELEMENTS: usize = 1 << 15;

/// The arithmetic that reductions need beyond folding.
trait Number: Scalar + Foldable {
    const LOWEST: Self;
    const HIGHEST: Self;
    /// `total / count`, or its square root.
    fn finish(total: Self::Total, count: usize, root: bool) -> Self;
    fn divided(self, count: usize) -> Self;
    /// For integers the factor is 0, 1 or -1.
    fn times(self, factor: f64) -> Self;
    fn to_f64(self) -> f64;
}

macro_rules! numbers {
    ($($type:ty),*: $root:expr, $times:expr) => {$(
        impl Number for $type {
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            #[inline]
            fn finish(total: Self::Total, count: usize, root: bool) -> Self {
                let mean = if count == 1 { total } else { total / count as Self::Total };
                (if root { $root(mean) } else { mean }) as Self
            }

            #[inline]
            fn divided(self, count: usize) -> Self {
                if count == 1 { self } else { Self::finish(self.into(), count, false) }
            }

            #[inline]
            fn times(self, factor: f64) -> Self {
                $times(self, factor as Self)
            }

            #[inline]
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}

numbers!(f32, f64: f64::sqrt, std::ops::Mul::mul);
numbers!(i32, i64: i64::isqrt, Self::wrapping_mul);

/// The lengths, if there are any, after checking that none exceeds `most`.
fn checked_lengths<'a>(lengths: Option<&BufferArg<'a>>, most: usize) -> Result<Option<&'a [i32]>> {
    let Some(lengths) = lengths else { return Ok(None) };
    let values = lengths.data::<i32>()?;
    match values.iter().find(|&&len| !usize::try_from(len).is_ok_and(|len| len <= most)) {
        Some(len) => Err(lengths.error(anyhow!("expected lengths from 0 to {most}, found {len}"))),
        None => Ok(Some(values)),
    }
}
