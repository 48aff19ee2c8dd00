//! Walks over the elements of an array in any regular order.
//!
//! A transpose, a slice, a tiling and a broadcast are all nested loops with a length and a stride
//! each. Loops that continue one another are merged. The walk then advances like an odometer, and
//! can start at any position, so that threads can share it.

use doppio_tensor::Shape;
use smallvec::SmallVec;

/// `len` elements that lie `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub len: usize,
    pub stride: usize,
}

/// Nested loops over an array, outermost first, and as few as possible.
#[derive(Clone, Debug, Default)]
pub struct Strided {
    pub start: usize,
    pub axes: SmallVec<[Axis; 6]>,
}

impl Axis {
    /// The axes of a row-major array.
    pub fn of(shape: &[usize]) -> SmallVec<[Self; 6]> {
        let mut axes: SmallVec<[_; 6]> = shape.iter().map(|&len| Self { len, stride: 1 }).collect();
        for inner in (1..axes.len()).rev() {
            axes[inner - 1].stride = axes[inner].len * axes[inner].stride;
        }
        axes
    }

    /// One element, `len` times.
    pub fn repeat(len: usize) -> Self {
        Self { len, stride: 0 }
    }
}

impl Strided {
    /// Adds an innermost loop, merged with the one before if it continues that.
    pub fn push(&mut self, axis: Axis) {
        match self.axes.last_mut() {
            _ if axis.len == 1 => {}
            Some(outer) if axis.len.checked_mul(axis.stride) == Some(outer.stride) => {
                *outer = Axis { len: outer.len.saturating_mul(axis.len), stride: axis.stride };
            }
            _ => self.axes.push(axis),
        }
    }

    /// Removes the innermost loop, which is over one element if there is none.
    pub fn pop(&mut self) -> Axis {
        self.axes.pop().unwrap_or(Axis { len: 1, stride: 1 })
    }

    /// How many positions it visits.
    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    /// The positions that it visits, after skipping the first `skipped`.
    #[inline]
    pub fn positions(&self, skipped: usize) -> impl Iterator<Item = usize> {
        let axes = &self.axes[..];
        let mut counters = Shape::new();
        let mut next = self.start;
        let mut rest = skipped;
        for axis in axes.iter().rev() {
            let laps = rest / axis.len.max(1);
            let counter = rest % axis.len.max(1);
            counters.push(counter);
            next += counter * axis.stride;
            rest = laps;
        }
        (skipped..self.count()).map(move |_| {
            let position = next;
            for (counter, axis) in counters.iter_mut().zip(axes.iter().rev()) {
                *counter += 1;
                next += axis.stride;
                if *counter < axis.len {
                    break;
                }
                *counter = 0;
                next -= axis.len * axis.stride;
            }
            position
        })
    }
}

impl FromIterator<Axis> for Strided {
    fn from_iter<I: IntoIterator<Item = Axis>>(axes: I) -> Self {
        let mut strided = Self::default();
        axes.into_iter().for_each(|axis| strided.push(axis));
        strided
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_merge_and_a_walk_resumes_anywhere() {
        let axes = Axis::of(&[2, 1, 2, 3]);
        let walk = Strided::from_iter([axes[3], axes[0], axes[1], axes[2]]);
        assert_eq!(walk.axes[..], [Axis { len: 3, stride: 1 }, Axis { len: 4, stride: 3 }]);
        let expected = [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11];
        for skipped in 0..=12 {
            assert_eq!(Vec::from_iter(walk.positions(skipped)), expected[skipped..]);
        }
    }
}
