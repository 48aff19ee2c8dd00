//! Sums over the pairs of elements of two slices, which must be equally long.

use doppio_simd::{Floats, Simd, dispatch, for_vectors};

macro_rules! pairwise_sums {
    ($($(#[$doc:meta])+ $name:ident = |$a:ident, $b:ident| $term:expr;)+) => {$(
        $(#[$doc])+
        pub fn $name(a: &[f32], b: &[f32]) -> f32 {
            assert_eq!(a.len(), b.len(), "the slices differ in length");
            dispatch!(|s| {
                let mut sum = s.zero();
                for_vectors!(s, a.len(), |at| {
                    let $a = at.load(a);
                    let $b = at.load(b);
                    sum = sum + $term;
                });
                sum.sum()
            })
        }
    )+};
}

pairwise_sums! {
    /// The sum of `a * b`.
    dot = |a, b| a * b;
    /// The sum of `|a - b|`.
    absolute = |a, b| (a - b).abs();
    /// The sum of `(a - b)²`.
    squared = |a, b| (a - b) * (a - b);
}
