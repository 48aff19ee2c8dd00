//! Functions of one tensor that are a formula for one element, and their gradients.
//!
//! The formula is compiled into a loop when the signature is made, so there is one indirect call
//! for a tensor and none for an element. Long tensors are shared among threads.

use anyhow::Result;
use doppio_arity::Role::{self, Input, Output, OutputGrad};
use doppio_function_registry::__private::Properties;
use doppio_function_registry::{BufferArg, BufferMut, OutputSpecs, Signature, register_function};
use doppio_signatures::elementwise::infer_unary_gradient;
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Scalar};
use doppio_threads::in_pieces;

/// The fewest elements that are worth a thread, for a formula like a sine.
const GRAIN: usize = 1 << 12;

register_function!(Pointwise, Cpu, Pointwise::compute, in_place: true);
register_function!(PointwiseGradient, Cpu, PointwiseGradient::compute);

// The orders in which Caffe2's gradients take their inputs.
pub(crate) const X_DY: &[Role] = &[Input(0), OutputGrad(0)];
pub(crate) const DY_X: &[Role] = &[OutputGrad(0), Input(0)];
pub(crate) const DY_Y: &[Role] = &[OutputGrad(0), Output(0)];
pub(crate) const X_Y_DY: &[Role] = &[Input(0), Output(0), OutputGrad(0)];

type Loop = Box<dyn Fn(&[BufferArg], &mut BufferMut) -> Result<()> + Send>;

/// A loop for each type of element.
#[derive(Default)]
struct Loops {
    dtypes: Vec<DType>,
    loops: Vec<Loop>,
}

impl Loops {
    fn add(&mut self, dtype: DType, each: Loop) {
        self.dtypes.push(dtype);
        self.loops.push(each);
    }

    fn run(&self, inputs: &[BufferArg], output: &mut BufferMut) -> Result<()> {
        let index = self.dtypes.iter().position(|&dtype| dtype == output.dtype());
        self.loops[index.expect("the signature checked the type")](inputs, output)
    }
}

/// `x → y`, of one type and shape.
pub(crate) struct Pointwise(Loops);

impl Pointwise {
    pub(crate) fn new<T: Scalar>(formula: impl Fn(T) -> T + Send + Sync + 'static) -> Self {
        Self(Loops::default()).or(formula)
    }

    /// Adds the formula for another type.
    pub(crate) fn or<T: Scalar>(
        mut self,
        formula: impl Fn(T) -> T + Send + Sync + 'static,
    ) -> Self {
        let each = move |inputs: &[BufferArg], output: &mut BufferMut| {
            let x = inputs[0].held_by().is_none().then(|| inputs[0].data::<T>()).transpose()?;
            in_pieces(output.data_mut::<T>()?, GRAIN, |start, y| match x {
                Some(x) => y.iter_mut().zip(&x[start..]).for_each(|(y, &x)| *y = formula(x)),
                None => y.iter_mut().for_each(|y| *y = formula(*y)),
            });
            Ok(())
        };
        self.0.add(T::DTYPE, Box::new(each));
        self
    }

    fn compute(&self, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
        self.0.run(inputs, &mut outputs[0])
    }
}

impl Signature for Pointwise {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&self.0.dtypes)?;
        outputs.set_like(0, &inputs[0]);
        outputs.keep_sequences(0, 0);
        Ok(())
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        Some(inputs[0].like())
    }

    fn properties(&self) -> Properties {
        Properties { elementwise: true, ..Properties::default() }
    }
}

/// The gradient of a [`Pointwise`] function. Its formula takes an element of `x` or `y`, whichever
/// is the earlier input, and one of `dy`.
pub(crate) struct PointwiseGradient {
    /// The index of that earlier input.
    forward: usize,
    /// The index of `dy`.
    dy: usize,
    loops: Loops,
}

impl PointwiseGradient {
    pub(crate) fn new<T: Scalar>(
        inputs: &[Role],
        formula: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Self {
        let find = |is_dy| inputs.iter().position(|&role| (role == OutputGrad(0)) == is_dy);
        let forward = find(false).expect("a gradient takes `x` or `y`");
        let dy = find(true).expect("a gradient takes `dy`");
        Self { forward, dy, loops: Loops::default() }.or(formula)
    }

    /// Adds the formula for another type.
    pub(crate) fn or<T: Scalar>(
        mut self,
        formula: impl Fn(T, T) -> T + Send + Sync + 'static,
    ) -> Self {
        let Self { forward, dy, .. } = self;
        let each = move |inputs: &[BufferArg], output: &mut BufferMut| {
            let forward = inputs[forward].data::<T>()?;
            let dy = inputs[dy].data::<T>()?;
            in_pieces(output.data_mut::<T>()?, GRAIN, |start, dx| {
                let operands = forward[start..].iter().zip(&dy[start..]);
                dx.iter_mut().zip(operands).for_each(|(dx, (&at, &dy))| *dx = formula(at, dy));
            });
            Ok(())
        };
        self.loops.add(T::DTYPE, Box::new(each));
        self
    }

    fn compute(&self, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
        self.loops.run(inputs, &mut outputs[0])
    }
}

impl Signature for PointwiseGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        infer_unary_gradient(inputs, self.forward, &self.loops.dtypes, outputs)
    }
}
