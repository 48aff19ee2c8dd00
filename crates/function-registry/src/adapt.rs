//! Adding and working in place, for functions that can only assign to separate outputs.
//!
//! To add, the function assigns to a temporary, which is then added to the output. To work in
//! place, it reads a copy of the input that the output holds. The temporaries are kept between
//! calls, so a warm call allocates nothing.

use anyhow::{Result, bail};
use doppio_tensor::__private::{Memory, MemoryMut, TensorInternals};
use doppio_tensor::{DType, Scalar, Tensor, f16, with_dtype};
use smallvec::SmallVec;

use crate::buffer::Source;
use crate::function::Callable;
use crate::{BoundFunction, BufferArg, BufferMut, FuncConfig, Mode, Structure};

/// One tensor for each output, kept between calls.
#[derive(Default)]
pub(crate) struct Temporaries {
    tensors: Vec<Tensor>,
    device_add: Option<Box<BoundFunction>>,
}

impl Temporaries {
    fn size_like(&mut self, outputs: &[BufferMut], needed: impl Fn(usize) -> bool) -> Result<()> {
        self.tensors.resize_with(outputs.len(), Tensor::default);
        for (index, output) in outputs.iter().enumerate().filter(|&(index, _)| needed(index)) {
            let stored = match output.structure {
                Structure::Sparse(pattern) => pattern.indices().len(),
                _ => output.len(),
            };
            self.tensors[index].resize_on(output.device, output.dtype, &[stored])?;
        }
        Ok(())
    }

    pub(crate) fn copy_then_calc(
        &mut self,
        function: &mut dyn Callable,
        inputs: &[BufferArg],
        outputs: &mut [BufferMut],
    ) -> Result<()> {
        let is_input = |output| inputs.iter().any(|input| input.held_by() == Some(output));
        self.size_like(outputs, is_input)?;
        for (index, output) in outputs.iter_mut().enumerate().filter(|&(index, _)| is_input(index))
        {
            let size = self.tensors[index].size_bytes();
            match self.tensors[index].parts_mut().2 {
                Some(MemoryMut::Host(copy)) => copy.copy_from_slice(output.bytes_mut()?),
                Some(MemoryMut::Device(copy)) => {
                    copy.copy_from(0, output.device_buffer_mut()?, 0, size)?
                }
                None => bail!("functions take no strings"),
            }
        }
        let mut inputs = SmallVec::<[_; 8]>::from_slice(inputs);
        for input in &mut inputs {
            if let Some(memory) = input.held_by().and_then(|output| self.tensors[output].memory()) {
                input.source = Source::Memory(memory);
            }
        }
        function.calc(&inputs, outputs)
    }

    pub(crate) fn calc_then_add(
        &mut self,
        function: &mut dyn Callable,
        inputs: &[BufferArg],
        outputs: &mut [BufferMut],
    ) -> Result<()> {
        self.size_like(outputs, |index| outputs[index].mode == Mode::Add)?;
        let redirected = outputs.iter_mut().zip(&mut self.tensors).map(|(output, temporary)| {
            match output.mode {
                Mode::Assign => output.reborrow(),
                Mode::Add => BufferMut {
                    spec: output.spec,
                    memory: temporary.parts_mut().2,
                    mode: Mode::Assign,
                },
            }
        });
        function.calc(inputs, &mut redirected.collect::<SmallVec<[_; 8]>>())?;
        for (output, result) in
            outputs.iter_mut().zip(&self.tensors).filter(|(output, _)| output.mode == Mode::Add)
        {
            match result.memory() {
                Some(Memory::Device(_)) => add_on_device(&mut self.device_add, output, result)?,
                _ => add_on_host(output, result)?,
            }
        }
        Ok(())
    }
}

/// Integers wrap, and flags combine with "or".
fn add_on_host(output: &mut BufferMut, result: &Tensor) -> Result<()> {
    fn combine<T: Scalar>(
        output: &mut BufferMut,
        result: &Tensor,
        add: impl Fn(T, T) -> T,
    ) -> Result<()> {
        for (sum, &term) in output.data_mut()?.iter_mut().zip(result.data()?) {
            *sum = add(*sum, term);
        }
        Ok(())
    }
    match output.dtype {
        DType::Bool => combine(output, result, |a: bool, b| a | b),
        float if float.is_float() => {
            with_dtype!(float, T in [f32, f64, f16] => combine(output, result, |a: T, b| a + b))
        }
        integer => with_dtype!(integer, T in [i8, i16, i32, i64, u8, u16, u32, u64] => {
            combine(output, result, T::wrapping_add)
        }),
    }
}

/// Every back end has an `Add` that works in place.
fn add_on_device(
    add: &mut Option<Box<BoundFunction>>,
    output: &mut BufferMut,
    result: &Tensor,
) -> Result<()> {
    let add = match add {
        Some(add) => add,
        None => add.insert(Box::new(BoundFunction::new("Add", output.device, &FuncConfig::new())?)),
    };
    let term = BufferArg::from(result);
    let sum = BufferArg::in_output(0, term.device, term.dtype, term.shape)?;
    add.calc(
        &[sum, term],
        &mut [BufferMut { spec: term.spec, mode: Mode::Assign, ..output.reborrow() }],
    )
}
