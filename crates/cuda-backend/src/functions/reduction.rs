//! Reducing an array over some of its axes, and the gradients of that.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::movement::Strided;
use doppio_signatures::reduction::{Grouping, Reduce, ReduceGradient, Reducer};

use crate::array::Array;
use crate::call::Call;
use crate::generated::enums::{Number, Reducer as Op};
use crate::generated::kernels;
use crate::parameters::Walk;

register_function!(Reduce, Cuda, reduce);
register_function!(ReduceGradient, Cuda, reduce_gradient);

fn operation(reducer: Reducer) -> Op {
    match reducer {
        Reducer::Sum => Op::Sum,
        Reducer::Magnitudes => Op::Magnitudes,
        Reducer::Squares => Op::Squares,
        Reducer::Euclidean => Op::Euclidean,
        Reducer::Max => Op::Max,
        Reducer::Min => Op::Min,
    }
}

/// `count` groups of `size` elements. `kept` finds the first of each, and `members` the rest.
pub(super) struct Groups {
    count: usize,
    kept: Walk,
    members: Walk,
    size: usize,
}

impl Groups {
    pub(super) fn new(count: usize, kept: &Strided, members: &Strided) -> Result<Self> {
        Ok(Self {
            count,
            kept: Walk::new(kept)?,
            members: Walk::new(members)?,
            size: members.count(),
        })
    }

    fn of(grouping: &Grouping) -> Result<Self> {
        Self::new(grouping.shape.iter().product(), &grouping.kept(), &grouping.reduced())
    }

    /// The channels of `[outer, channels, inner]`.
    pub(super) fn channels([outer, channels, inner]: [usize; 3]) -> Result<Self> {
        let members = Walk::over(0, [(outer, channels * inner), (inner, 1)])?;
        Ok(Self { count: channels, kept: Walk::every(inner), members, size: outer * inner })
    }

    pub(super) fn whole(size: usize) -> Self {
        Self { count: 1, kept: Walk::DENSE, members: Walk::DENSE, size }
    }

    pub(super) fn sum(&self, gpu: &Call, number: Number, x: Array, y: Array) -> Result<()> {
        let Self { count, kept, members, size } = *self;
        kernels::reduce(
            gpu,
            count,
            number,
            Op::Sum,
            false,
            false,
            x,
            kept,
            members,
            size,
            Array::NONE,
            y,
        )
    }

    /// That of no elements is zero.
    pub(super) fn mean(&self, gpu: &Call, x: Array, y: Array) -> Result<()> {
        let Self { count, kept, members, size } = *self;
        kernels::reduce(
            gpu,
            count,
            Number::F32,
            Op::Sum,
            true,
            false,
            x,
            kept,
            members,
            size,
            Array::NONE,
            y,
        )
    }

    /// The last input, if there are `lengths`, after checking that none exceeds a group.
    fn lengths(
        &self,
        gpu: &Call,
        inputs: &[BufferArg],
        lengths: Option<&BufferArg>,
    ) -> Result<Array> {
        if lengths.is_none() || self.size == 0 {
            return Ok(Array::NONE);
        }
        let what = format_args!("lengths of at most {}", self.size);
        Ok(gpu.indices(inputs, inputs.len() - 1, 0..self.size as i64 + 1, what)?.array)
    }
}

fn reduce(how: &Reduce, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let groups = Groups::of(&how.grouping(inputs)?)?;
    let ([x], [y]) = gpu.arrays();
    let lengths = groups.lengths(&gpu, inputs, how.lengths(inputs))?;
    let number = Number::of(inputs[0].dtype())?;
    let op = operation(how.reducer);
    let Groups { count, kept, members, size } = groups;
    kernels::reduce(
        &gpu,
        count,
        number,
        op,
        how.mean,
        how.is_ragged(),
        x,
        kept,
        members,
        size,
        lengths,
        y,
    )
}

fn reduce_gradient(
    how: &ReduceGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let forward = &how.forward;
    let groups = Groups::of(&forward.grouping(&[inputs[how.x]])?)?;
    let lengths = groups.lengths(&gpu, inputs, how.lengths(inputs))?;
    let [dy, x, y] = [Some(how.dy), Some(how.x), how.y]
        .map(|input| input.and_then(|input| gpu.inputs.get(input).copied()).unwrap_or_default());
    let number = Number::of(outputs[0].dtype())?;
    let op = operation(forward.reducer);
    let Groups { kept, members, size, .. } = groups;
    let len = outputs[0].len();
    let dx = gpu.outputs[0];
    kernels::reduce_gradient(
        &gpu,
        len,
        number,
        op,
        forward.mean,
        dy,
        x,
        y,
        kept,
        members,
        size,
        lengths,
        dx,
    )
}
