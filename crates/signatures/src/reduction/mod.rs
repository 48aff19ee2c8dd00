//! Reducing an array over some of its axes, and the gradients of that.

mod names;

use anyhow::{Result, anyhow, ensure};
use doppio_function_registry::{ArgSpec, BufferArg, OutputSpecs, Signature};
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::{DType, Shape, resolve_axis};
use smallvec::{SmallVec, smallvec};

use super::movement::{Axis, Strided};

/// What is computed from the elements that make one result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reducer {
    Sum,
    Magnitudes,
    Squares,
    /// The square root of `Squares`.
    Euclidean,
    Max,
    Min,
}

/// Which elements make one result.
enum Over {
    /// No axes means all of them.
    Axes {
        axes: Vec<i64>,
        keep: bool,
    },
    Front(usize),
    Back(usize),
    /// Everything, into a shape of this many ones.
    All {
        rank: usize,
    },
    /// All but the first axis.
    Tail,
    /// The copies that `Tile` makes.
    Tiles {
        tiles: usize,
        axis: i64,
    },
    /// The axes along which the second input was broadcast.
    Broadcast,
}

/// `x, lengths? → y`.
pub struct Reduce {
    pub reducer: Reducer,
    /// Whether results are divided by their numbers of elements.
    pub mean: bool,
    over: Over,
}

/// The gradient of `forward`, with the position of each operand among its inputs.
pub struct ReduceGradient {
    pub forward: Reduce,
    pub dy: usize,
    pub x: usize,
    pub y: Option<usize>,
}

/// How the elements of `x` group into results.
pub struct Grouping {
    /// The shape of `y`.
    pub shape: Shape,
    /// The axes of `x`, each with whether it is reduced.
    axes: SmallVec<[(Axis, bool); 6]>,
}

impl Grouping {
    /// Walks the first element of each result's group.
    pub fn kept(&self) -> Strided {
        self.axes.iter().filter(|(_, reduced)| !reduced).map(|&(axis, _)| axis).collect()
    }

    /// Walks one group, from its first element.
    pub fn reduced(&self) -> Strided {
        self.axes.iter().filter(|(_, reduced)| *reduced).map(|&(axis, _)| axis).collect()
    }

    /// Walks `y`, visiting the result of each element of `x` in turn.
    pub fn broadcast(&self) -> Strided {
        let kept: Shape =
            self.axes.iter().map(|&(axis, reduced)| if reduced { 1 } else { axis.len }).collect();
        let pairs = self.axes.iter().zip(Axis::of(&kept));
        pairs.map(|(&(x, reduced), y)| if reduced { Axis::repeat(x.len) } else { y }).collect()
    }
}

impl Reduce {
    /// The grouping for these inputs, of which `x` is the first.
    pub fn grouping(&self, inputs: &[BufferArg]) -> Result<Grouping> {
        let x = &*inputs[0];
        let rank = inputs[0].rank();
        let mut dims = Shape::from_slice(x.shape());
        let mut reduced: SmallVec<[bool; 6]> = smallvec![false; rank];
        let mut shape = None;
        match self.over {
            Over::Axes { ref axes, keep } => {
                reduced.fill(axes.is_empty());
                for &axis in axes {
                    reduced[x.axis(axis)?] = true;
                }
                let ones =
                    dims.iter().zip(&reduced).map(|(&len, &gone)| if gone { 1 } else { len });
                shape = keep.then(|| ones.collect());
            }
            Over::Front(count) | Over::Back(count) if count > rank => {
                return Err(x.mismatch(format_args!("at least {count} dimensions")));
            }
            Over::Front(count) => reduced[..count].fill(true),
            Over::Back(count) => reduced[rank - count..].fill(true),
            Over::Tail => reduced[x.axis(0)? + 1..].fill(true),
            Over::All { rank } => {
                reduced.fill(true);
                shape = Some(smallvec![1; rank]);
            }
            Over::Tiles { tiles, axis } => {
                let axis = x.axis(axis)?;
                if tiles == 0 || !dims[axis].is_multiple_of(tiles) {
                    return Err(x.mismatch(format_args!("{tiles} equal tiles on axis {axis}")));
                }
                dims[axis] /= tiles;
                dims.insert(axis, tiles);
                reduced.insert(axis, true);
                doppio_tensor::element_count(&dims)?;
            }
            Over::Broadcast => {
                let small = &*inputs[1];
                let refuse = || x.error(anyhow!("{x} is not a broadcast of {small}"));
                let added = rank.checked_sub(small.rank()).ok_or_else(refuse)?;
                reduced[..added].fill(true);
                for (axis, &len) in (added..).zip(small.shape()) {
                    ensure!(len == 1 || len == dims[axis], refuse());
                    reduced[axis] = len == 1;
                }
                shape = Some(small.shape().into());
            }
        }
        let axes: SmallVec<[(Axis, bool); 6]> = Axis::of(&dims).into_iter().zip(reduced).collect();
        let kept = axes.iter().filter(|(_, reduced)| !reduced).map(|(axis, _)| axis.len);
        Ok(Grouping { shape: shape.unwrap_or_else(|| kept.collect()), axes })
    }

    /// Whether it reduces leading or trailing axes. Such a function takes lengths, and its result
    /// for no elements is zero, even for a maximum.
    pub fn is_ragged(&self) -> bool {
        matches!(self.over, Over::Front(_) | Over::Back(_))
    }

    /// The input that says how many elements each result takes.
    pub fn lengths<'a, 'b>(&self, inputs: &'a [BufferArg<'b>]) -> Option<&'a BufferArg<'b>> {
        inputs.get(1).filter(|_| self.is_ragged())
    }

    fn check(&self, values: &ArgSpec, lengths: Option<&BufferArg>, shape: &[usize]) -> Result<()> {
        const TYPES: [DType; 4] = [DType::F32, DType::F64, DType::I32, DType::I64];
        let floats_only = matches!(self.reducer, Reducer::Squares | Reducer::Euclidean);
        values.expect_dtype(if floats_only { &TYPES[..2] } else { &TYPES })?;
        let Some(lengths) = lengths else { return Ok(()) };
        ensure!(
            matches!(self.over, Over::Front(1) | Over::Back(1)),
            "with lengths, `num_reduce_dim` must be 1"
        );
        lengths.expect_dtype(&[DType::I32])?;
        lengths.expect_len(shape.iter().product())
    }
}

impl ReduceGradient {
    /// The input that says how many elements each result took.
    pub fn lengths<'a, 'b>(&self, inputs: &'a [BufferArg<'b>]) -> Option<&'a BufferArg<'b>> {
        inputs.get(2 + usize::from(self.y.is_some())).filter(|_| self.forward.is_ragged())
    }
}

impl Signature for Reduce {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let shape = self.grouping(inputs)?.shape;
        self.check(&inputs[0], self.lengths(inputs), &shape)?;
        outputs.set(0, inputs[0].dtype(), &shape);
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        inputs[0].len() as u64
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let Over::Axes { ref axes, keep } = self.over else { return None };
        Some(reduced_fact(inputs[0], axes, keep))
    }
}

/// What is left of `x` after reducing these axes, or all if there are none.
pub fn reduced_fact(x: &Fact, axes: &[i64], keep: bool) -> Fact {
    let dims = match x.ranked() {
        _ if axes.is_empty() && !keep => &[],
        Some(dims) => dims,
        None => return Fact::of_type(x.dtype),
    };
    let is_reduced = |index: usize| {
        axes.is_empty()
            || axes.iter().any(|&axis| resolve_axis(axis, dims.len()).ok() == Some(index))
    };
    let left = dims.iter().enumerate().filter_map(|(index, dim)| match is_reduced(index) {
        true => keep.then(|| Dim::from(1i64)),
        false => Some(dim.clone()),
    });
    Fact::new(x.dtype, left)
}

impl Signature for ReduceGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let x = &inputs[self.x];
        let dy = &inputs[self.dy];
        let shape = self.forward.grouping(&[*x])?.shape;
        self.forward.check(dy, self.lengths(inputs), &shape)?;
        dy.expect_len(shape.iter().product())?;
        // A sum's gradient needs only the shape of `x`.
        if self.forward.reducer != Reducer::Sum {
            x.expect_dtype(&[dy.dtype()])?;
            if let Some(y) = self.y {
                inputs[y].expect_dtype(&[dy.dtype()])?;
                inputs[y].expect_len(dy.len())?;
            }
        }
        outputs.set(0, dy.dtype(), x.shape());
        Ok(())
    }
}
