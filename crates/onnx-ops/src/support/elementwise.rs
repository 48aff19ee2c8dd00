//! Elementwise formulas for any element type, where no tuned function takes that type.

use std::fmt;

use doppio_function_registry::BufferArg;
use doppio_kernels::elementwise::Operand;
use doppio_signatures::elementwise::{Broadcast, Layout};
use doppio_threads::{min_task_rows, parallel_chunks};

use super::buffers::{resized, zeros};
use super::numbers::{floats, integers, is_integer, store_floats, store_integers};
use crate::prelude::*;

/// The types that the functions of arithmetic take.
pub(crate) const TUNED: &[DType] = &[DType::F32, DType::F64, DType::I32, DType::I64];

/// `x → y` of one type, computed in `f64`.
pub(crate) struct Pointwise {
    name: &'static str,
    formula: Box<dyn Fn(f64) -> f64 + Send + Sync>,
}

impl Pointwise {
    pub(crate) fn new(
        name: &'static str,
        formula: impl Fn(f64) -> f64 + Send + Sync + 'static,
    ) -> Self {
        Self { name, formula: Box::new(formula) }
    }

    /// Imports a node as the function of the same name for `float32`, and otherwise as this.
    pub(crate) fn or_function(self, node: &mut Node, config: FuncConfig) -> Result<Value> {
        let x = node.input(0)?;
        match node.dtype(x)? {
            DType::F32 => node.call(self.name, config, &[x]),
            _ => Ok(node.run(self, &[x])),
        }
    }
}

impl Routine for Pointwise {
    fn name(&self) -> &'static str {
        self.name
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].like()]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        if let Ok(values) = x.data::<f32>() {
            let y = outputs[0].tensor_mut().resized::<f32>(x.shape())?;
            parallel_chunks(y, 1, min_task_rows(ELEMENT_WORK), |first, y| {
                let pairs = y.iter_mut().zip(&values[first..]);
                pairs.for_each(|(y, &x)| *y = (self.formula)(x.into()) as f32);
            });
            return Ok(());
        }
        let mut values = floats(x)?;
        parallel_chunks(&mut values, 1, min_task_rows(ELEMENT_WORK), |_, values| {
            values.iter_mut().for_each(|value| *value = (self.formula)(*value));
        });
        store_floats(&values, resized(&mut outputs[0], x.dtype(), x.shape())?)
    }

    fn properties(&self) -> Properties {
        Properties { elementwise: true, ..Properties::default() }
    }
}

impl fmt::Debug for Pointwise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// `a, b → y` with NumPy's broadcasting, computed in `i128` if both are integers and else in `f64`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pairwise {
    pub(crate) name: &'static str,
    pub(crate) floats: fn(f64, f64) -> f64,
    /// `None` is a division by zero. A result that does not fit wraps.
    pub(crate) integers: fn(i128, i128) -> Option<i128>,
    /// The type of `y`, unless it is that of `a`.
    pub(crate) output: Option<DType>,
}

impl Pairwise {
    /// Imports a node as `function` for these types, and otherwise as this.
    pub(crate) fn or_function(
        self,
        node: &mut Node,
        function: &str,
        dtypes: &[DType],
    ) -> Result<Value> {
        let inputs = node.inputs()?;
        if dtypes.contains(&node.dtype(inputs[0])?) {
            node.call(function, FuncConfig::new(), &inputs)
        } else {
            Ok(node.run(self, &inputs))
        }
    }
}

impl Routine for Pairwise {
    fn name(&self) -> &'static str {
        self.name
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![broadcast_fact(inputs[0], inputs[1]).retyped(self.output.or(inputs[0].dtype))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let a = inputs.tensor(0)?;
        let b = inputs.tensor(1)?;
        let layout = broadcast(a, b)?;
        let y = resized(&mut outputs[0], self.output.unwrap_or(a.dtype()), &layout.shape)?;
        if is_integer(a.dtype()) && is_integer(b.dtype()) {
            let results = combine(&layout, &integers(a)?, &integers(b)?, self.integers)?;
            let results = results.into_iter().collect::<Option<Vec<_>>>();
            store_integers(&results.context("integer division by zero")?, y)
        } else {
            store_floats(&combine(&layout, &floats(a)?, &floats(b)?, self.floats)?, y)
        }
    }

    fn properties(&self) -> Properties {
        Properties { elementwise: true, ..Properties::default() }
    }
}

/// A [`Pairwise`] that is common enough to have a kernel for `float32`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vectorized {
    pub(crate) formula: Pairwise,
    pub(crate) kernel: fn(&[Operand; 2], &mut [f32]),
    /// What it makes of the elements of shapes.
    pub(crate) sizes: fn(&Dim, &Dim) -> Dim,
}

impl Routine for Vectorized {
    fn name(&self) -> &'static str {
        self.formula.name
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let [a, b] = [inputs[0], inputs[1]];
        vec![Broadcast::NumPy.follow([a, b], broadcast_fact(a, b), self.sizes)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let a = inputs.tensor(0)?;
        let b = inputs.tensor(1)?;
        if a.dtype() != DType::F32 || b.dtype() != DType::F32 {
            return self.formula.run(inputs, outputs);
        }
        let layout = broadcast(a, b)?;
        let values = [a.data::<f32>()?, b.data()?];
        let operand = |side: usize, at: usize| match layout.repeats_in_run(side) {
            true => Operand::Scalar(values[side][at]),
            false => Operand::Slice(&values[side][at..]),
        };
        let y = outputs[0].tensor_mut().resized(&layout.shape)?;
        parallel_chunks(y, 1, min_task_rows(1), |first, y| {
            layout.for_each_run(first..first + y.len(), |run, [a, b]| {
                let results = &mut y[run.start - first..run.end - first];
                (self.kernel)(&[operand(0, a), operand(1, b)], results);
            });
        });
        Ok(())
    }

    fn properties(&self) -> Properties {
        self.formula.properties()
    }
}

/// How the elements of two tensors pair up.
pub(crate) fn broadcast(a: &Tensor, b: &Tensor) -> Result<Layout> {
    Broadcast::NumPy.layout(&BufferArg::from(a), &BufferArg::from(b))
}

/// The shape that two values broadcast to, with the element type of the first.
pub(crate) fn broadcast_fact(a: &Fact, b: &Fact) -> Fact {
    Broadcast::NumPy.fact(a, b).unwrap_or_default().retyped(a.dtype)
}

/// The formula's result for each pair of elements.
pub(crate) fn combine<T: Copy + Sync, R: Default + Send>(
    layout: &Layout,
    a: &[T],
    b: &[T],
    formula: fn(T, T) -> R,
) -> Result<Vec<R>> {
    let mut results = zeros::<R>(layout.shape.iter().product())?;
    let [a_step, b_step] = [0, 1].map(|side| usize::from(!layout.repeats_in_run(side)));
    parallel_chunks(&mut results, 1, min_task_rows(ELEMENT_WORK), |first, results| {
        layout.for_each_run(first..first + results.len(), |run, [a_start, b_start]| {
            for (index, result) in
                results[run.start - first..run.end - first].iter_mut().enumerate()
            {
                *result = formula(a[a_start + index * a_step], b[b_start + index * b_step]);
            }
        });
    });
    Ok(results)
}
