//! Reducing an array over some of its axes, and the gradients of that.
//!
//! A group goes to a warp if its members lie side by side, and otherwise to a thread, whose
//! neighbours then read the elements next to its own. Where that would leave the device idle, each
//! group is shared out in parts, and a second kernel folds their totals. No order depends on timing.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::movement::Strided;
use doppio_signatures::reduction::{Grouping, Reduce, ReduceGradient, Reducer};
use doppio_tensor::DType;

use crate::array::Array;
use crate::call::Call;
use crate::generated::enums::{Number, Reducer as Op};
use crate::generated::kernels;
use crate::launch::Unit;
use crate::parameters::{Groups, Reduction, Walk};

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

/// About as many threads as a large device runs at once.
const BUSY_THREADS: usize = 1 << 17;
/// With fewer members for each thread, a second launch costs more than it saves.
const MIN_SHARE: usize = 32;

impl Groups {
    pub(super) fn new(count: usize, kept: &Strided, members: &Strided) -> Result<Self> {
        Ok(Self {
            count,
            kept: Walk::new(kept)?,
            members: Walk::new(members)?,
            size: members.count(),
            parts: 1,
        })
    }

    fn of(grouping: &Grouping) -> Result<Self> {
        Self::new(grouping.shape.iter().product(), &grouping.kept(), &grouping.reduced())
    }

    /// The channels of `[outer, channels, inner]`.
    pub(super) fn channels([outer, channels, inner]: [usize; 3]) -> Result<Self> {
        let members = Walk::over(0, [(outer, channels * inner), (inner, 1)])?;
        Ok(Self {
            count: channels,
            kept: Walk::every(inner),
            members,
            size: outer * inner,
            parts: 1,
        })
    }

    pub(super) fn whole(size: usize) -> Self {
        Self { count: 1, kept: Walk::DENSE, members: Walk::DENSE, size, parts: 1 }
    }

    /// The same groups, in as many parts as keep the device busy.
    pub(super) fn shared_by(self, unit: Unit) -> Self {
        let threads = unit as usize;
        let wanted = BUSY_THREADS / threads / self.count.max(1);
        Self { parts: wanted.min(self.size / threads / MIN_SHARE).max(1), ..self }
    }

    fn summing(self, number: Number) -> Reduction {
        let lengths = Array::NONE;
        Reduction { groups: self, lengths, number, reducer: Op::Sum, mean: false, ragged: false }
    }

    pub(super) fn sum(&self, gpu: &Call, number: Number, x: Array, y: Array) -> Result<()> {
        self.summing(number).run(gpu, x, y)
    }

    /// That of no elements is zero.
    pub(super) fn mean(&self, gpu: &Call, x: Array, y: Array) -> Result<()> {
        Reduction { mean: true, ..self.summing(Number::F32) }.run(gpu, x, y)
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

impl Reduction {
    fn run(mut self, gpu: &Call, x: Array, y: Array) -> Result<()> {
        let Groups { count, kept, members, size, .. } = self.groups;
        let lanes = Unit::Warp as usize;
        let reads_across = kept.is_contiguous() && !members.is_contiguous() && count >= lanes;
        let unit = if size < lanes || reads_across { Unit::Thread } else { Unit::Warp };
        self.groups = self.groups.shared_by(unit);
        let parts = self.groups.parts;
        let partials =
            if parts > 1 { gpu.scratch(&[count, parts, size_of::<f64>()])? } else { Array::NONE };
        match unit {
            Unit::Thread => kernels::reduce_by_threads(gpu, count * parts, self, x, partials, y),
            Unit::Warp => kernels::reduce_by_warps(gpu, count * parts, self, x, partials, y),
        }?;
        if parts > 1 { kernels::reduce_partials(gpu, count, self, partials, y) } else { Ok(()) }
    }

    fn of(how: &Reduce, groups: Groups, lengths: Array, dtype: DType) -> Result<Self> {
        let number = Number::of(dtype)?;
        let reducer = operation(how.reducer);
        Ok(Self { groups, lengths, number, reducer, mean: how.mean, ragged: how.is_ragged() })
    }
}

fn reduce(how: &Reduce, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let groups = Groups::of(&how.grouping(inputs)?)?;
    let ([x], [y]) = gpu.arrays();
    let lengths = groups.lengths(&gpu, inputs, how.lengths(inputs))?;
    Reduction::of(how, groups, lengths, inputs[0].dtype())?.run(&gpu, x, y)
}

fn reduce_gradient(
    how: &ReduceGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let groups = Groups::of(&how.forward.grouping(&[inputs[how.x]])?)?;
    let lengths = groups.lengths(&gpu, inputs, how.lengths(inputs))?;
    let [dy, x, y] = [Some(how.dy), Some(how.x), how.y]
        .map(|input| input.and_then(|input| gpu.inputs.get(input).copied()).unwrap_or_default());
    let forward = Reduction::of(&how.forward, groups, lengths, outputs[0].dtype())?;
    kernels::reduce_gradient(&gpu, outputs[0].len(), forward, dy, x, y, gpu.outputs[0])
}
