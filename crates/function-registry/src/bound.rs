//! Calling a function.
//!
//! Binding looks the name up and parses the keys, once. Each call then asks the signature for the
//! outputs' types and shapes, and either checks the caller's outputs against those or resizes them.
//! Only after every check has passed does the function run, directly if it can do what the call
//! asks and otherwise through temporaries.

use std::fmt;

use anyhow::{Context, Error, Result, anyhow, ensure};
use doppio_tensor::__private::NeedsHost;
use doppio_tensor::{DType, Device, Shape, Tensor};
use smallvec::SmallVec;

use crate::adapt::Temporaries;
use crate::buffer::Source;
use crate::function::Callable;
use crate::{
    ArgSpec, BufferArg, BufferMut, DeviceKind, FuncConfig, FunctionOptions, Mode, OutputSpecs,
    SignatureOptions, Structure, registry,
};

/// A function with its keys parsed and its device chosen, ready to be called many times.
pub struct BoundFunction {
    schema: &'static SignatureOptions,
    implementation: &'static FunctionOptions,
    device: Device,
    callable: Box<dyn Callable>,
    inferred: OutputSpecs,
    output_shapes: Vec<(usize, Shape)>,
    temporaries: Temporaries,
}

impl BoundFunction {
    /// Binds the function `name` on `device`. A name that ends in `-CPU` or `-GPU` overrides the
    /// kind of device.
    ///
    /// # Errors
    /// If no back end that is linked in computes it there, or it refuses `config`.
    pub fn new(name: &str, device: Device, config: &FuncConfig) -> Result<Self> {
        let (name, device) = match (name.rsplit_once('-'), DeviceKind::from(device)) {
            (Some((name, "GPU")), DeviceKind::Cpu) => (name, Device::Cuda(0)),
            (Some((name, "GPU")), DeviceKind::Cuda) => (name, device),
            (Some((name, "CPU")), _) => (name, Device::Cpu),
            (_, DeviceKind::Cpu) => (name, Device::Cpu),
            (_, DeviceKind::Cuda) => (name, device),
        };
        let (schema, implementation) = registry::find(name, device.into())?;
        let callable = (implementation.attach)((schema.parse)(config)?);
        Ok(Self {
            schema,
            implementation,
            device,
            callable,
            inferred: OutputSpecs::default(),
            output_shapes: Vec::new(),
            temporaries: Temporaries::default(),
        })
    }

    /// States the shape of an output that the inputs do not determine, such as `Crop`'s, for
    /// [`infer`](Self::infer) and [`calc_into`](Self::calc_into).
    #[must_use]
    pub fn with_output_shape(mut self, output: usize, shape: &[usize]) -> Self {
        self.output_shapes.push((output, shape.into()));
        self
    }

    /// The function's name, without a device.
    pub fn name(&self) -> &'static str {
        self.schema.name
    }

    /// Where it computes.
    pub fn device(&self) -> Device {
        self.device
    }

    /// Where this input must be.
    pub fn input_device(&self, input: usize) -> Device {
        if self.callable.signature().reads_on_host(input) { Device::Cpu } else { self.device }
    }

    /// The types and shapes of the first `count` outputs for these inputs. It reads no elements.
    pub fn infer(&mut self, inputs: &[BufferArg], count: usize) -> Result<&OutputSpecs> {
        self.inferred.reset(count);
        for (output, shape) in self.output_shapes.iter().filter(|&&(output, _)| output < count) {
            self.inferred.set(*output, DType::F32, shape);
            self.inferred.0[*output].given = true;
        }
        self.infer_remaining(inputs)?;
        Ok(&self.inferred)
    }

    #[inline]
    fn infer_remaining(&mut self, inputs: &[BufferArg]) -> Result<()> {
        self.schema.inputs.check(inputs.len(), "inputs")?;
        self.schema.outputs.check(self.inferred.count(), "outputs")?;
        inputs.iter().try_for_each(|input| self.check_structure(input))?;
        self.callable.signature().infer(inputs, &mut self.inferred)
    }

    #[inline]
    fn check_structure(&self, argument: &ArgSpec) -> Result<()> {
        if self.schema.structured { Ok(()) } else { argument.dense_shape().map(drop) }
    }

    /// Checks the counts, types and shapes of a call's arguments. It reads no elements.
    pub fn check(&mut self, inputs: &[BufferArg], outputs: &[BufferMut]) -> Result<()> {
        self.inferred.reset(outputs.len());
        for (index, output) in outputs.iter().enumerate() {
            self.inferred.set_like(index, output);
            self.inferred.0[index].given = true;
            if let Structure::Sparse(pattern) = output.structure {
                self.inferred.0[index].sparse_len = Some(pattern.indices().len());
            }
        }
        self.infer_remaining(inputs)?;
        outputs.iter().zip(&self.inferred.0).enumerate().try_for_each(|(index, (output, spec))| {
            self.check_structure(output)
                .and_then(|()| output.expect_dtype(&[spec.dtype]))
                .and_then(|()| output.expect_shape(&spec.shape))
                .with_context(|| format!("output {index}"))
        })
    }

    /// The floating-point operations that a call would do. It reads no elements.
    pub fn flops(&mut self, inputs: &[BufferArg], outputs: &[BufferMut]) -> Result<u64> {
        self.check(inputs, outputs)?;
        Ok(self.callable.signature().flops(inputs, &self.inferred))
    }

    /// Computes into outputs that the caller allocated, after checking all arguments.
    ///
    /// # Errors
    /// If [`check`](Self::check) fails or an argument is on another device, and then no output has
    /// changed; or if the function refuses an element, such as an index that is out of range.
    pub fn calc(&mut self, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
        self.check(inputs, outputs)?;
        self.check_inputs_are_usable(inputs)?;
        for output in outputs.iter() {
            check_device(output, self.device)?;
        }
        self.call(inputs, outputs)
    }

    /// Sizes tensors on the function's device, and assigns the results to them.
    #[inline]
    pub fn calc_into(&mut self, inputs: &[BufferArg], outputs: &mut [&mut Tensor]) -> Result<()> {
        self.infer(inputs, outputs.len())?;
        self.check_inputs_are_usable(inputs)?;
        for (index, (output, spec)) in outputs.iter_mut().zip(&self.inferred.0).enumerate() {
            // Resizing could lose the input that this output holds, and would drop its offsets.
            if !inputs.iter().any(|input| input.held_by() == Some(index)) {
                output.resize_on(self.device, spec.dtype, &spec.shape)?;
            }
            if let Some(Structure::Sequence(starts)) =
                spec.starts_from.map(|input| inputs[input].structure)
            {
                output.set_offsets(&[starts.to_vec()])?;
            }
        }
        match outputs {
            [only] => self.call(inputs, &mut [BufferMut::from(&mut **only)]),
            _ => {
                let buffers = outputs.iter_mut().map(|output| BufferMut::from(&mut **output));
                self.call(inputs, &mut buffers.collect::<SmallVec<[_; 8]>>())
            }
        }
    }

    #[inline]
    fn check_inputs_are_usable(&self, inputs: &[BufferArg]) -> Result<()> {
        for (index, input) in inputs.iter().enumerate() {
            if input.device != self.device && !matches!(input.source, Source::Absent) {
                check_device(input, self.input_device(index))?;
            }
            if let Some(output) = input.held_by() {
                let spec =
                    self.inferred.0.get(output).context("an input is held by a missing output")?;
                if input.dtype != spec.dtype || !input.shape.iter().eq(&spec.shape) {
                    return Err(not_in_place(
                        input,
                        format_args!("{}{:?}", spec.dtype, spec.shape),
                    ));
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn call(&mut self, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
        let adding = outputs.iter().any(|output| output.mode == Mode::Add);
        let in_place = inputs.iter().any(|input| input.held_by().is_some());
        ensure!(!(adding && in_place), "a call that works in place cannot also add to its outputs");
        if adding && !self.implementation.adds {
            self.temporaries.calc_then_add(&mut *self.callable, inputs, outputs)
        } else if in_place && !self.implementation.in_place {
            self.temporaries.copy_then_calc(&mut *self.callable, inputs, outputs)
        } else {
            self.callable.calc(inputs, outputs)
        }
    }
}

/// For doppio's operators, which know what they called last.
#[doc(hidden)]
impl BoundFunction {
    /// Repeats a successful [`calc_into`](Self::calc_into) without its checks. Every tensor must
    /// have the `layout_id` that it had after that call.
    #[inline(always)]
    pub fn calc_again(&mut self, inputs: &[BufferArg], output: &mut Tensor) -> Result<()> {
        self.callable.calc(inputs, &mut [output.into()])
    }

    /// The floating-point operations of the latest call, given its inputs again.
    pub fn latest_flops(&self, inputs: &[BufferArg]) -> u64 {
        self.callable.signature().flops(inputs, &self.inferred)
    }
}

fn check_device(argument: &ArgSpec, expected: Device) -> Result<()> {
    let found = argument.device;
    if found == expected || (found.is_host() && expected.is_host()) {
        return Ok(());
    }
    let problem = format_args!("expected a tensor on {expected}, found one on {found}");
    Err(argument.error(if expected.is_host() {
        NeedsHost::because(problem)
    } else {
        anyhow!("{problem}")
    }))
}

#[cold]
fn not_in_place(input: &ArgSpec, result: fmt::Arguments) -> Error {
    input
        .error(anyhow!("cannot be overwritten in place: it is {input}, but the result is {result}"))
}

impl fmt::Debug for BoundFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BoundFunction({} on {})", self.name(), self.device)
    }
}
