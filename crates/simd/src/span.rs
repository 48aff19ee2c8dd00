//! Walking several slices together, a vector at a time.

use crate::vector::{Floats, Simd};

/// The place of one vector in any slice. Only the last of a walk is short.
#[derive(Clone, Copy)]
pub struct Span<S> {
    s: S,
    start: usize,
    count: usize,
}

impl<S: Simd> Span<S> {
    /// The whole vector at `start`, if it ends within `len`.
    #[inline(always)]
    pub fn whole(s: S, start: usize, len: usize) -> Option<Self> {
        if start + S::LANES <= len { Some(Self { s, start, count: S::LANES }) } else { None }
    }

    /// What follows the whole vectors of `len` elements, if anything does.
    #[inline(always)]
    pub fn rest(s: S, len: usize) -> Option<Self> {
        let count = len % S::LANES;
        if count > 0 { Some(Self { s, start: len - count, count }) } else { None }
    }

    /// The index after the last lane.
    #[inline(always)]
    pub fn end(self) -> usize {
        self.start + self.count
    }

    /// Lanes past the end are zero.
    #[inline(always)]
    pub fn load(self, from: &[f32]) -> S::F32 {
        self.s.load_partial(&from[self.start..self.end()])
    }

    /// Lanes past the end are `fill`.
    #[inline(always)]
    pub fn load_or(self, from: &[f32], fill: f32) -> S::F32 {
        self.s.load_or(&from[self.start..self.end()], fill)
    }

    /// An absent slice reads as zeros.
    #[inline(always)]
    pub fn load_optional(self, from: Option<&[f32]>) -> S::F32 {
        match from {
            Some(from) => self.load(from),
            None => self.s.zero(),
        }
    }

    /// Lanes past the end are not stored.
    #[inline(always)]
    pub fn store(self, value: S::F32, to: &mut [f32]) {
        value.store_partial(&mut to[self.start..self.end()]);
    }
}

/// `for_vectors!(s, len, |at| body)` runs the body with each [`Span`] of `0..len`. The body is
/// compiled twice, so that whole vectors pay nothing for the short one.
#[macro_export]
macro_rules! for_vectors {
    ($s:expr, $len:expr, |$at:ident| $body:expr) => {{
        let len = $len;
        let mut start = 0;
        while let Some($at) = $crate::Span::whole($s, start, len) {
            $body;
            start = $at.end();
        }
        if let Some($at) = $crate::Span::rest($s, len) {
            $body;
        }
    }};
}
