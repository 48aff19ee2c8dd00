//! What the tests of the kernels share.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// A seeded source of test cases.
pub(crate) struct Cases(SmallRng);

impl Cases {
    pub(crate) fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed))
    }

    /// `len` values in `[-1, 1)`.
    pub(crate) fn values(&mut self, len: usize) -> Vec<f32> {
        (0..len).map(|_| self.0.random_range(-1.0..1.0)).collect()
    }

    pub(crate) fn size(&mut self, range: std::ops::RangeInclusive<usize>) -> usize {
        self.0.random_range(range)
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.size(0..=choices.len() - 1)]
    }

    pub(crate) fn flip(&mut self) -> bool {
        self.pick(&[false, true])
    }
}

/// Asserts that each element is within `tolerance` of the one expected.
#[track_caller]
pub(crate) fn assert_close(
    found: &[f32],
    expected: &[f32],
    tolerance: f32,
    case: impl std::fmt::Debug,
) {
    assert_eq!(found.len(), expected.len(), "{case:?}");
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            found == expected || (found - expected).abs() <= tolerance,
            "element {index} is {found}, not {expected}, on {} in {case:?}",
            crate::simd::instruction_set(),
        );
    }
}
