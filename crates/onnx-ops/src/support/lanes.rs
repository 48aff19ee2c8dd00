//! The vectors of a tensor along one axis.

use std::iter::StepBy;
use std::ops::Range;

use crate::prelude::*;

/// A tensor seen as `[outer, len, inner]`, in which a lane is `len` elements that lie `inner` apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lanes {
    pub(crate) axis: usize,
    pub(crate) len: usize,
    inner: usize,
    count: usize,
}

impl Lanes {
    pub(crate) fn of(x: &Tensor, axis: i64) -> Result<Self> {
        let axis = x.axis(axis)?;
        let len = x.shape()[axis];
        let inner = if x.is_empty() { 1 } else { x.shape()[axis + 1..].iter().product() };
        Ok(Self { axis, len, inner, count: x.len() / len.max(1) })
    }

    /// The positions of each lane's elements. An empty tensor has no lanes.
    pub(crate) fn iter(self) -> impl Iterator<Item = StepBy<Range<usize>>> {
        let Self { len, inner, .. } = self;
        (0..self.count).map(move |lane| {
            cancellation_point(len * ELEMENT_WORK);
            let start = lane / inner * len * inner + lane % inner;
            (start..start + len * inner).step_by(inner)
        })
    }
}
