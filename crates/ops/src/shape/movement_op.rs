//! The bridge to functions that move elements.

use std::ops::Range;

use anyhow::Result;
use doppio_function_registry::{BoundFunction, BufferArg, FuncConfig};
use doppio_net::{Input, Io, OpContext, Operator};
use doppio_proto::OperatorDef;
use doppio_tensor::{ByteString, DType, Device, Tensor};
use smallvec::SmallVec;

use crate::config_from_args;
use crate::function_op::argument;

/// Turns the inputs that hold settings into arguments.
pub(crate) type Configure = fn(&mut OperatorDef, &[Input]) -> Result<()>;

/// Like [`FunctionOp`](crate::FunctionOp), but it also moves strings, and some inputs may be
/// settings that shape the output. The function is bound again when those change.
pub(crate) struct MovementOp {
    name: String,
    def: OperatorDef,
    settings: Range<usize>,
    configure: Configure,
    function: Option<BoundFunction>,
    /// The settings that `function` was bound with.
    bound_with: Vec<Tensor>,
    staged: Tensor,
}

impl MovementOp {
    /// Calls the function `name` with all the inputs.
    pub(crate) fn with_config(cx: &OpContext, name: &str, config: &FuncConfig) -> Result<Self> {
        let function = Some(BoundFunction::new(name, cx.device(), config)?);
        Ok(Self { function, ..Self::configured(cx, name, 0..0, |_, _| Ok(())) })
    }

    /// Calls the function `name`. Those of the inputs in `settings` that exist go to `configure`.
    pub(crate) fn configured(
        cx: &OpContext,
        name: &str,
        settings: Range<usize>,
        configure: Configure,
    ) -> Self {
        let settings = settings.start..settings.end.min(cx.inputs().len());
        Self {
            name: name.to_owned(),
            def: cx.def().clone(),
            function: None,
            bound_with: vec![Tensor::default(); settings.len()],
            staged: Tensor::default(),
            settings,
            configure,
        }
    }

    fn bind(&mut self, io: &Io) -> Result<&mut BoundFunction> {
        for (index, known) in self.settings.clone().zip(&mut self.bound_with) {
            self.staged.copy_on(Device::Cpu, io.input(index)?.tensor())?;
            if self.staged != *known {
                std::mem::swap(known, &mut self.staged);
                self.function = None;
            }
        }
        match &mut self.function {
            Some(function) => Ok(function),
            unbound => {
                let settings = self.settings.clone().map(|index| io.input(index));
                let mut def = self.def.clone();
                (self.configure)(&mut def, &settings.collect::<Result<Vec<_>>>()?)?;
                let config = config_from_args(&def)?;
                Ok(unbound.insert(BoundFunction::new(&self.name, io.device(), &config)?))
            }
        }
    }

    /// Fills the first `outputs` outputs.
    pub(crate) fn call(&mut self, io: &mut Io, outputs: usize) -> Result<()> {
        let mut arguments = SmallVec::<[BufferArg; 32]>::new();
        let data = (0..io.input_count()).filter({
            let settings = self.settings.clone();
            move |index| !settings.contains(index)
        });
        for index in data.clone() {
            arguments.push(argument(io.input(index)?));
        }
        let function = self.bind(io)?;
        if arguments[0].dtype() == DType::String {
            // The real types are checked first, as the stand-ins would hide a mixture.
            function.infer(&arguments, outputs)?;
            let inputs = data.map(|index| io.input(index)).collect::<Result<Vec<_>>>()?;
            return move_strings(function, &inputs, io, outputs);
        }
        let tensors = io.all_output_blobs().take(outputs).map(|blob| blob.tensor_mut());
        function.calc_into(&arguments, &mut tensors.collect::<SmallVec<[_; 32]>>())?;
        io.count_flops(|| function.latest_flops(&arguments));
        Ok(())
    }
}

impl Operator for MovementOp {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        self.call(io, io.output_count())
    }
}

/// Functions know only numbers, so this numbers the strings, moves the numbers and looks them up.
fn move_strings(
    function: &mut BoundFunction,
    inputs: &[Input],
    io: &mut Io,
    outputs: usize,
) -> Result<()> {
    // Zero is what a function writes where no element goes.
    let blank = ByteString::new();
    let mut strings = vec![&blank];
    let mut stand_ins = Vec::new();
    for input in inputs {
        let first = strings.len() as u64;
        stand_ins.push(if input.dtype() == DType::String {
            strings.extend(input.data::<ByteString>()?);
            Tensor::from_slice(input.shape(), &Vec::from_iter(first..strings.len() as u64))?
        } else {
            input.to_device(Device::Cpu)?
        });
    }
    let named =
        stand_ins.iter().zip(inputs).map(|(x, input)| BufferArg::from(x).named(input.name()));
    let mut moved = vec![Tensor::default(); outputs];
    function.calc_into(&Vec::from_iter(named), &mut Vec::from_iter(&mut moved))?;
    for (output, moved) in io.all_outputs().zip(&moved) {
        let targets = output.resized::<ByteString>(moved.shape())?;
        for (target, &number) in targets.iter_mut().zip(moved.data::<u64>()?) {
            target.clone_from(strings[number as usize]);
        }
    }
    Ok(())
}
