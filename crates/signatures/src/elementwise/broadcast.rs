//! How the elements of two tensors of different shapes pair up.
//!
//! Each rule only says where the dimensions of `b` lie among those of `a`. Both shapes are then
//! padded with ones to one rank, and an operand gets a stride of 0 along the axes where it repeats.
//! Neighbouring axes along which the same operands repeat are merged, so that the innermost loop,
//! which a kernel runs, is as long as it can be.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use doppio_function_registry::{ArgSpec, FuncConfig};
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::{Shape, element_count};

use crate::convolution::Order;

/// A rule for repeating the elements of `a` and `b` until their shapes agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broadcast {
    /// The shapes must be equal.
    Never,
    /// The shapes align at their ends, and any dimension of 1 repeats.
    NumPy,
    /// `b` is one element, or has a run of the dimensions of `a`: from this axis, or else the last.
    Legacy { axis: Option<usize> },
    /// `b` is one element, or has one for each channel of `a`, in any shape.
    Channels { last: bool },
}

/// The shape of a result, and where each of its elements finds its two operands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub shape: Shape,
    /// `shape` with as few axes as will do, and at least one.
    pub dims: Shape,
    /// For `a` and `b`, the step along each of `dims`; 0 where it repeats. The last is 0 or 1.
    pub strides: [Shape; 2],
}

impl Broadcast {
    /// The legacy rule if the key `broadcast` asks for it, and otherwise `default`.
    pub(super) fn new(keys: &FuncConfig, default: Self) -> Result<Self> {
        if keys.get_or("broadcast", false)? { Self::legacy(keys) } else { Ok(default) }
    }

    pub(super) fn legacy(keys: &FuncConfig) -> Result<Self> {
        let letter = keys.get_or("axis_str", String::new())?;
        let axis = match (keys.get_or("axis", -1i64)?, letter.len()) {
            (-1, 0) => None,
            (_, 0) => Some(keys.get("axis")?),
            (-1, length) => {
                let order = keys.get_or("order", "NCHW".to_owned())?;
                let axis = order.find(&letter).filter(|_| length == 1);
                Some(axis.with_context(|| {
                    format!("`axis_str`: expected a letter of {order:?}, found {letter:?}")
                })?)
            }
            _ => bail!("`axis` and `axis_str` cannot both be given"),
        };
        Ok(Self::Legacy { axis })
    }

    pub(super) fn channels(keys: &FuncConfig) -> Result<Self> {
        Ok(Self::Channels { last: Order::is_channels_last(keys)? })
    }

    /// Whether elements pair up by position, which needs no [`layout`](Self::layout).
    #[inline]
    pub fn is_trivial(self, a: &ArgSpec, b: &ArgSpec) -> bool {
        !matches!(self, Self::Channels { .. }) && a.shape().iter().eq(b.shape())
    }

    /// The shape of the result, where sizes may be symbols.
    pub fn fact(self, a: &Fact, b: &Fact) -> Option<Fact> {
        if self != Self::NumPy || a.has_shape_of(b) || b.rank() == Some(0) {
            return Some(a.like());
        } else if a.rank() == Some(0) {
            return Some(b.like());
        }
        let mut operands = [a.ranked()?, b.ranked()?];
        operands.sort_by_key(|dims| dims.len());
        let [shorter, longer] = operands;
        let mut dims = longer.to_vec();
        for (dim, other) in dims.iter_mut().rev().zip(shorter.iter().rev()) {
            *dim = match (dim.number(), other.number()) {
                (Some(1), _) => other.clone(),
                (Some(_), _) | (_, Some(1)) => continue,
                (None, Some(_)) => other.clone(),
                // Either symbol may turn out to be 1.
                (None, None) if dim == other => continue,
                (None, None) => Dim::UNKNOWN,
            };
        }
        Some(Fact::new(None, dims))
    }

    /// Gives `result` the formula's value for each pair of elements, if those of `a` and `b` are
    /// followed.
    pub fn follow(self, [a, b]: [&Fact; 2], result: Fact, formula: fn(&Dim, &Dim) -> Dim) -> Fact {
        match (self, a.elements.as_deref(), b.elements.as_deref()) {
            (Self::NumPy, Some([a]), Some(b)) => {
                result.with_elements(b.iter().map(|b| formula(a, b)))
            }
            (Self::NumPy, Some(a), Some([b])) => {
                result.with_elements(a.iter().map(|a| formula(a, b)))
            }
            (Self::NumPy, Some(a), Some(b)) if a.len() == b.len() => {
                result.with_elements(a.iter().zip(b).map(|(a, b)| formula(a, b)))
            }
            _ => result,
        }
    }

    /// Pairs the elements of `a` and `b`, or says why their shapes do not fit.
    pub fn layout(self, a: &ArgSpec, b: &ArgSpec) -> Result<Layout> {
        let rank = if self == Self::NumPy { a.rank().max(b.rank()) } else { a.rank() };
        let (b_axis, b_dims) = match self {
            Self::Never => (0, b.expect_shape(a.shape()).map(|()| a.shape())?),
            Self::NumPy => (rank - b.rank(), b.shape()),
            _ if b.len() == 1 => (0, &[][..]),
            Self::Legacy { axis } => legacy_run(a, b, axis)?,
            Self::Channels { last } => {
                let axis = a.axis(if last { -1 } else { 1 })?;
                b.expect_len(a.shape()[axis])?;
                (axis, &a.shape()[axis..=axis])
            }
        };
        let padded = |start: usize, dims: &[usize]| {
            let mut padded = Shape::from_elem(1, rank);
            padded[start..][..dims.len()].copy_from_slice(dims);
            padded
        };
        Layout::new(&padded(rank - a.rank(), a.shape()), &padded(b_axis, b_dims))
            .ok_or_else(|| b.mismatch(format_args!("a shape that broadcasts with {:?}", a.shape())))
    }
}

/// The dimensions of `b` without leading and trailing ones, and the axis of `a` that has them.
fn legacy_run<'a>(
    a: &ArgSpec,
    b: &ArgSpec<'a>,
    axis: Option<usize>,
) -> Result<(usize, &'a [usize])> {
    let first = b.shape().iter().position(|&size| size != 1).unwrap_or(0);
    let end = b.shape().iter().rposition(|&size| size != 1).map_or(0, |last| last + 1);
    let run = &b.shape()[first..end];
    let start =
        a.rank().checked_sub(b.rank()).and_then(|at_end| axis.unwrap_or(at_end).checked_add(first));
    match start.filter(|&start| a.shape().get(start..).is_some_and(|rest| rest.starts_with(run))) {
        Some(start) => Ok((start, run)),
        None => Err(match axis {
            Some(axis) => {
                b.mismatch(format_args!("the dimensions of {:?} from axis {axis}", a.shape()))
            }
            None => b.mismatch(format_args!("the last dimensions of {:?}", a.shape())),
        }),
    }
}

impl Layout {
    /// The layout of two shapes of one rank, unless they disagree or the result is too large to
    /// count.
    fn new(a: &[usize], b: &[usize]) -> Option<Self> {
        let larger = |(&a, &b): (&usize, &usize)| match (a, b) {
            (1, size) | (size, 1) => Some(size),
            _ => (a == b).then_some(a),
        };
        let shape = a.iter().zip(b).map(larger).collect::<Option<Shape>>()?;
        element_count(&shape).ok()?;

        // From the inside out, joining neighbours along which the same operands repeat.
        let mut dims = Shape::new();
        let mut strides = [Shape::new(), Shape::new()];
        let mut steps = [1, 1];
        let mut previous = None;
        for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] != 1) {
            let sizes = [a[axis], b[axis]];
            let repeats = sizes.map(|size| size == 1);
            if previous.replace(repeats) != Some(repeats) {
                dims.insert(0, 1);
                for side in 0..2 {
                    strides[side].insert(0, if repeats[side] { 0 } else { steps[side] });
                }
            }
            dims[0] *= shape[axis];
            steps = [steps[0] * sizes[0], steps[1] * sizes[1]];
        }
        if dims.is_empty() {
            dims.push(1);
            strides.iter_mut().for_each(|strides| strides.push(1));
        }
        Some(Self { shape, dims, strides })
    }

    /// The layout in which operand `side` is as large as the result, and the other is as it was.
    #[must_use]
    pub fn with_whole(&self, side: usize) -> Self {
        let mut layout = self.clone();
        let mut step = 1;
        for (stride, size) in layout.strides[side].iter_mut().zip(&self.dims).rev() {
            *stride = step;
            step *= size;
        }
        layout
    }

    /// Whether operand `side` has one element for a whole run of
    /// [`for_each_run`](Self::for_each_run).
    #[inline]
    pub fn repeats_in_run(&self, side: usize) -> bool {
        self.strides[side].last() == Some(&0)
    }

    /// Cuts `elements` of the result where the last of `dims` ends, and calls `visit` with each
    /// run and the positions in `a` and `b` of its first element.
    #[inline]
    pub fn for_each_run(
        &self,
        elements: Range<usize>,
        mut visit: impl FnMut(Range<usize>, [usize; 2]),
    ) {
        if elements.is_empty() {
            return;
        }
        let dims = &self.dims[..];
        let [a, b] = [&self.strides[0][..], &self.strides[1][..]];
        let mut index = Shape::from_elem(0, dims.len());
        let index = &mut index[..];
        let mut rest = elements.start;
        let mut at = [0, 0];
        for axis in (0..dims.len()).rev() {
            index[axis] = rest % dims[axis];
            rest /= dims[axis];
            at = [at[0] + index[axis] * a[axis], at[1] + index[axis] * b[axis]];
        }
        let last = dims.len() - 1;
        let mut start = elements.start;
        while start < elements.end {
            let end = elements.end.min(start + dims[last] - index[last]);
            visit(start..end, at);
            start = end;
            for axis in (0..=last).rev() {
                if axis < last && index[axis] + 1 < dims[axis] {
                    index[axis] += 1;
                    at = [at[0] + a[axis], at[1] + b[axis]];
                    break;
                }
                at = [at[0] - index[axis] * a[axis], at[1] - index[axis] * b[axis]];
                index[axis] = 0;
            }
        }
    }
}
