//! The bridge from operators, which know blobs, to functions, which know devices.
//!
//! The general path builds a list of borrowed arguments, and has the signature check them on each
//! run. For a small tensor that costs more than the arithmetic. So an operator with one or two
//! inputs and one separate output remembers the layouts that last passed the checks, and skips the
//! checks for as long as those stay the same.

use anyhow::Result;
use doppio_function_registry::{BoundFunction, BufferArg, FuncConfig};
use doppio_net::{Input, Io, OpContext, Operator};
use doppio_tensor::__private::TensorInternals;
use doppio_tensor::{Shape, Tensor};
use smallvec::SmallVec;

use crate::config_from_args;

/// An operator that hands its inputs and outputs to a function on its device.
///
/// The function's signature checks the inputs and sizes the outputs.
///
/// ```
/// use doppio_cpu_backend as _;
/// use doppio_function_registry::FuncConfig;
/// use doppio_net::{WorkspaceExt, register_operator};
/// use doppio_ops::FunctionOp;
/// use doppio_proto::OperatorDef;
/// use doppio_tensor::Tensor;
/// use doppio_workspace::Workspace;
///
/// register_operator! {
///     /// Limits each element to at most 6.
///     AtMostSix = |cx| FunctionOp::with_config(cx, "Clip", &FuncConfig::new().with("max", 6)?);
/// }
///
/// let workspace = Workspace::new();
/// workspace.feed("x", Tensor::scalar(7.0f32));
/// workspace.run_operator_once(&OperatorDef::new("AtMostSix", ["x"], ["y"]))?;
/// assert_eq!(workspace.fetch("y")?.item::<f32>()?, 6.0);
/// # anyhow::Ok(())
/// ```
#[derive(Debug)]
pub struct FunctionOp {
    function: BoundFunction,
    /// The shapes of inputs that outputs hold, which cannot be borrowed from those outputs.
    held_shapes: Vec<Shape>,
    /// The layouts of the first input, the last input and the output that last passed the checks.
    checked: Option<[u64; 3]>,
}

impl FunctionOp {
    /// Binds the function that has the operator's own name, with its arguments as keys.
    pub fn new(cx: &OpContext) -> Result<Self> {
        Self::named(cx, cx.def().r#type())
    }

    /// Binds the function `name`, with the operator's arguments as keys.
    pub fn named(cx: &OpContext, name: &str) -> Result<Self> {
        Self::with_config(cx, name, &config_from_args(cx.def())?)
    }

    /// Binds the function `name`, with keys that the operator worked out.
    pub fn with_config(cx: &OpContext, name: &str, config: &FuncConfig) -> Result<Self> {
        Ok(Self::from_bound(cx, BoundFunction::new(name, cx.device(), config)?))
    }

    pub(crate) fn from_bound(cx: &OpContext, function: BoundFunction) -> Self {
        Self { function, held_shapes: vec![Shape::new(); cx.inputs().len()], checked: None }
    }

    /// Calls the function with the operator's inputs numbered in `inputs`, in that order, and its
    /// first `outputs` outputs.
    pub fn call(
        &mut self,
        io: &mut Io,
        inputs: impl IntoIterator<Item = usize> + Clone,
        outputs: usize,
    ) -> Result<()> {
        self.call_with(io, inputs, outputs, &[])
    }

    /// Like [`call`](Self::call), with tensors that stand in for some inputs, by number.
    #[inline(never)] // Its large frame would slow the short forms.
    pub(crate) fn call_with(
        &mut self,
        io: &mut Io,
        inputs: impl IntoIterator<Item = usize> + Clone,
        outputs: usize,
        stand_ins: &[(usize, Tensor)],
    ) -> Result<()> {
        // An operator may mix this with `run`, whose short form relies on what was inferred last.
        self.checked = None;
        for index in inputs.clone() {
            if io.held_by(index).is_some() {
                self.held_shapes[index].clear();
                self.held_shapes[index].extend_from_slice(io.peek(index)?.shape());
            }
        }
        let mut arguments = SmallVec::<[BufferArg; 16]>::new();
        for index in inputs {
            let argument = match io.held_by(index) {
                None => match stand_ins.iter().find(|(input, _)| *input == index) {
                    Some((_, stand_in)) => stand_in.into(),
                    None => io.input(index)?.tensor().into(),
                },
                Some(output) => {
                    let held = io.peek(index)?;
                    BufferArg::in_output(
                        output,
                        held.device(),
                        held.dtype(),
                        &self.held_shapes[index],
                    )?
                }
            };
            arguments.push(argument.named(io.input_name(index)));
        }
        // The function places its outputs, so they are taken as they are, on whatever device.
        if outputs == 1 {
            self.function.calc_into(&arguments, &mut [io.output_blob(0).tensor_mut()])?;
        } else {
            let tensors = io.all_output_blobs().take(outputs).map(|blob| blob.tensor_mut());
            self.function.calc_into(&arguments, &mut tensors.collect::<SmallVec<[_; 8]>>())?;
        }
        io.count_flops(|| self.function.latest_flops(&arguments));
        Ok(())
    }

    /// Calls with one or two inputs, and checks them only if a layout has changed.
    #[inline(always)]
    fn call_short(
        &mut self,
        io: &mut Io,
        [first, last]: [Input; 2],
        arguments: &[BufferArg],
    ) -> Result<()> {
        let output = io.output_blob(0).tensor_mut();
        if self.has_checked(&first, &last, output) {
            self.function.calc_again(arguments, output)?;
        } else {
            self.checked = None;
            self.call_checked(arguments, output)?;
            self.checked = layouts(&first, &last, output);
        }
        io.count_flops(|| self.function.latest_flops(arguments));
        Ok(())
    }

    /// Compares one at a time. Comparing arrays would store three words and load them as a vector,
    /// which stalls the processor.
    #[inline(always)]
    fn has_checked(&self, first: &Tensor, last: &Tensor, output: &Tensor) -> bool {
        self.checked.as_ref().is_some_and(|checked| {
            first.layout_id() == Some(checked[0])
                && last.layout_id() == Some(checked[1])
                && output.layout_id() == Some(checked[2])
        })
    }

    #[inline(never)]
    fn call_checked(&mut self, arguments: &[BufferArg], output: &mut Tensor) -> Result<()> {
        self.function.calc_into(arguments, &mut [output])
    }
}

#[inline(always)]
fn layouts(first: &Tensor, last: &Tensor, output: &Tensor) -> Option<[u64; 3]> {
    Some([first.layout_id()?, last.layout_id()?, output.layout_id()?])
}

/// Built in place, as moving it would cost more than the arithmetic of a small call.
#[inline(always)]
pub(crate) fn argument(input: Input<'_>) -> BufferArg<'_> {
    BufferArg::from(input.tensor()).named(input.name())
}

impl Operator for FunctionOp {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        // The commonest forms need no list of arguments to be built.
        let separate = |input| io.held_by(input).is_none();
        match (io.input_count(), io.output_count()) {
            (1, 1) if separate(0) => {
                let x = io.input(0)?;
                self.call_short(io, [x, x], &[argument(x)])
            }
            (2, 1) if separate(0) && separate(1) => {
                let a = io.input(0)?;
                let b = io.input(1)?;
                self.call_short(io, [a, b], &[argument(a), argument(b)])
            }
            (inputs, outputs) => self.call(io, 0..inputs, outputs),
        }
    }
}

#[cfg(test)]
mod tests {
    use doppio_net::WorkspaceExt;
    use doppio_proto::{NetDef, OperatorDef};
    use doppio_workspace::Workspace;

    use crate::testing::tensor;

    #[test]
    fn a_warm_operator_notices_every_change_of_layout() {
        let workspace = Workspace::new();
        let x = workspace.create_blob("x");
        let y = workspace.create_blob("y");
        let negative = OperatorDef::new("Negative", ["x"], ["y"]);
        workspace.create_net(&NetDef::new("net").with_op(negative)).unwrap();
        let run = || workspace.run_net("net").and_then(|()| workspace.fetch("y")).unwrap();

        x.write().set(tensor(&[2], [1, 2]));
        assert_eq!([run(), run()], [tensor(&[2], [-1, -2]), tensor(&[2], [-1, -2])]);
        x.write().tensor_mut().append(&tensor(&[1], [3])).unwrap();
        assert_eq!(run(), tensor(&[3], [-1, -2, -3]));
        x.write().tensor_mut().reshape(&[3, 1]).unwrap();
        assert_eq!(run().shape(), [3, 1]);
        x.write().tensor_mut().assign(&[3, 1], &[1.0f32; 3]).unwrap();
        assert_eq!(run(), tensor(&[3, 1], [-1.0f32; 3]));
        y.write().clear();
        assert_eq!(run(), tensor(&[3, 1], [-1.0f32; 3]));
    }
}
