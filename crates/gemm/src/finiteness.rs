//! What is known about infinities and NaN in the right operand of a product.

use doppio_simd::{Floats, Simd, dispatch};

/// Whether a matrix is known to hold neither an infinity nor NaN. Zero times either is NaN, so a
/// product may skip a zero only where the other operand is finite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Finiteness {
    /// Every element is finite.
    Finite,
    /// A product that wants to skip zeros has to find out, block by block.
    #[default]
    Unknown,
}

impl Finiteness {
    /// Reads all the values. The answer is worth keeping for weights that do not change.
    pub fn of(values: &[f32]) -> Self {
        if dispatch!(|s| all_finite(s, values)) { Self::Finite } else { Self::Unknown }
    }
}

#[inline(always)]
fn all_finite<S: Simd>(s: S, values: &[f32]) -> bool {
    let mut sums = [s.zero(); 8];
    let mut groups = values.chunks_exact(sums.len() * S::LANES);
    for group in &mut groups {
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum = s.load(&group[index * S::LANES..]).mul_add(s.zero(), *sum);
        }
    }
    are_finite(s, &sums) && groups.remainder().iter().all(|value| value.is_finite())
}

/// Whether every lane of the vectors is finite.
#[inline(always)]
pub(crate) fn are_finite<S: Simd>(s: S, vectors: &[S::F32]) -> bool {
    let mut zeros = s.zero();
    for &vector in vectors {
        zeros = zeros + vector * s.zero();
    }
    s.all(zeros.eq(s.zero()))
}

#[cfg(test)]
mod tests {
    use super::Finiteness;
    use crate::testing::for_each_isa;

    #[test]
    fn one_infinity_or_nan_is_found_anywhere() {
        for_each_isa(|| {
            let finite = [f32::MAX; 150];
            assert_eq!(Finiteness::of(&finite), Finiteness::Finite);
            for index in 0..finite.len() {
                let mut values = finite;
                values[index] = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN][index % 3];
                assert_eq!(Finiteness::of(&values), Finiteness::Unknown, "{index}");
            }
        });
    }
}
