//! Operators that make a tensor from a few numbers.

use doppio_signatures::movement::{Axis, Strided};

use crate::prelude::*;
use crate::support::buffers::{collect, resized, zeros};
use crate::support::moving::{copy_view, gather};
use crate::support::numbers::{floats, integers, is_integer, store_floats};
use crate::support::sizes::{around, as_size, only_element, shaped, size_dims, sizes};

register_operator! {
    ConstantOfShape = constant_of_shape;
    Range = |node| node.apply(Range), inputs: 3, widens_halves: true;
    EyeLike = |node| {
        let dtype = node.attr_or("dtype", node.dtype(node.input(0)?)?)?;
        node.apply(EyeLike { dtype, diagonal: node.attr_or("k", 0)? })
    };
    OneHot = one_hot, inputs: 3;
}

/// The fact `y` of a tensor that repeats the elements of `x`, with those if they are followed.
pub(crate) fn with_repeated(y: Fact, x: &Fact) -> Fact {
    match (y.shape().as_deref(), &x.elements) {
        (Some(shape @ ([] | [_])), Some(elements)) => {
            let len = shape.iter().product();
            y.with_elements(elements.iter().cycle().take(len).cloned())
        }
        _ => y,
    }
}

fn constant_of_shape(node: &mut Node) -> Result<Value> {
    let value = node.attr_or("value", Tensor::scalar(0.0f32))?;
    value.expect_len(1).context("attribute `value`")?;
    node.apply(ConstantOfShape(value))
}

/// `sizes → y`, filled with one value.
#[derive(Debug)]
struct ConstantOfShape(Tensor);

impl Routine for ConstantOfShape {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![with_repeated(shaped(self.0.dtype(), size_dims(inputs[0])), &Fact::of(&self.0))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let y = resized(&mut outputs[0], self.0.dtype(), &sizes(inputs, 0)?)?;
        copy_view(&self.0, Strided::from_iter([Axis::repeat(y.len())]), y)
    }
}

/// `start, limit, step → y`.
#[derive(Debug)]
struct Range;

impl Range {
    fn count([start, limit, step]: [i128; 3]) -> Result<usize> {
        ensure!(step != 0, "the step must not be 0");
        let distance = ((limit - start) * step.signum()).max(0).unsigned_abs();
        Ok(distance.div_ceil(step.unsigned_abs()).try_into()?)
    }

    fn fact(inputs: &[&Fact]) -> Option<Fact> {
        let dtype = inputs[0].dtype;
        let [start, limit, step] = [0, 1, 2].map(|index| only_element(inputs[index]));
        let step = step.number()?;
        let distance = &limit - &start;
        if let Some(distance) = distance.number() {
            let count =
                i64::try_from(Self::count([0, distance, step].map(i128::from)).ok()?).ok()?;
            let elements = (0..count).map(|at| &start + at * step);
            return Some(Fact::new(dtype, [count]).with_elements(elements));
        }
        // A single term is a product of sizes, so it is never negative if it is ever positive.
        let is_one_term = distance.exact_div(&distance).is_known();
        let is_size = is_one_term && distance.evaluate(&|_| Some(1 << 10))? > 0;
        (is_size && step > 0).then(|| Fact::new(dtype, [(&distance + (step - 1)).floor_div(step)]))
    }
}

impl Routine for Range {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![Self::fact(inputs).unwrap_or_else(|| Fact::new(inputs[0].dtype, [Dim::UNKNOWN]))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let dtype = inputs.tensor(0)?.dtype();
        let scalar = |index: usize| {
            let input = inputs.tensor(index)?;
            let check = input.expect_len(1).and(input.expect_dtype(&[dtype]));
            check.map(|()| input).with_context(|| format!("input {index}"))
        };
        let bounds = [scalar(0)?, scalar(1)?, scalar(2)?];
        if is_integer(dtype) {
            let [start, limit, step] = bounds.map(|bound| integers(bound).map(|all| all[0]));
            let [start, limit, step] = [start?, limit?, step?];
            let y = resized(&mut outputs[0], dtype, &[Self::count([start, limit, step])?])?;
            return doppio_tensor::with_dtype!(dtype, T in [i64, i32, i16] => {
                (0..).zip(y.data_mut::<T>()?).for_each(|(at, y)| *y = (start + at * step) as T);
                Ok(())
            });
        }
        let [start, limit, step] = bounds.map(|bound| floats(bound).map(|all| all[0]));
        let [start, limit, step] = [start?, limit?, step?];
        let steps = (limit - start) / step;
        ensure!(steps.is_finite(), "there is no range from {start} to {limit} in steps of {step}");
        let y = resized(&mut outputs[0], dtype, &[steps.ceil() as usize])?;
        store_floats(&collect((0..y.len()).map(|at| start + at as f64 * step))?, y)
    }
}

/// `x → y`: a matrix of that shape, with ones on a diagonal.
#[derive(Debug)]
struct EyeLike {
    dtype: DType,
    diagonal: i64,
}

impl Routine for EyeLike {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].retyped(self.dtype)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let [rows, columns] = inputs.tensor(0)?.dims()?;
        let y = resized(&mut outputs[0], self.dtype, &[rows, columns])?;
        let is_one = |at: usize| (at % columns) as i64 - (at / columns) as i64 == self.diagonal;
        store_floats(&collect((0..y.len()).map(|at| f64::from(is_one(at))))?, y)
    }
}

fn one_hot(node: &mut Node) -> Result<Value> {
    let indices = node.cast(node.input(0)?, DType::I64)?;
    let depth = node.cast(node.input(1)?, DType::I64)?;
    let routine = OneHot { axis: node.attr_or("axis", -1)?, wraps: node.version() >= 11 };
    Ok(node.run(routine, &[indices, depth, node.input(2)?]))
}

/// `indices, depth, [off, on] → y`. An index that is out of range turns nothing on.
#[derive(Debug)]
struct OneHot {
    axis: i64,
    /// Whether a negative index counts from the end.
    wraps: bool,
}

impl Routine for OneHot {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let dims = || {
            let mut dims = inputs[0].ranked()?.to_vec();
            let axis = resolve_axis(self.axis, dims.len() + 1).ok()?;
            dims.insert(axis, as_size(only_element(inputs[1])));
            Some(dims)
        };
        vec![shaped(inputs[2].dtype, dims())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let indices = inputs.tensor(0)?;
        let depth = inputs.integer(1)?.context("input 1 is missing")?;
        ensure!(depth >= 0, "the depth {depth} is negative");
        let values = inputs.tensor(2)?;
        values.expect_len(2).context("input 2")?;
        let mut shape = Shape::from_slice(indices.shape());
        let axis = resolve_axis(self.axis, shape.len() + 1)?;
        shape.insert(axis, depth as usize);
        let y = resized(&mut outputs[0], values.dtype(), &shape)?;

        let [_, len, inner] = around(&shape, axis);
        let mut choices = zeros(y.len())?;
        for (at, index) in inputs.integers(0)?.enumerate() {
            let index = if index < 0 && self.wraps { index + depth } else { index };
            if (0..depth).contains(&index) {
                choices[(at / inner * len + index as usize) * inner + at % inner] = 1;
            }
        }
        gather(values, &choices, 1, y)
    }
}
