//! An operator's locked blobs, for one run.

use std::any::Any;
use std::fmt;

use anyhow::{Context, Result, bail};
use doppio_blob::{Blob, BlobRead};
use doppio_tensor::{Device, Tensor};

use crate::node::Label;
use crate::wiring::{Source, Wiring};
use crate::{Input, RunContext};

/// The inputs and outputs of a running [`Operator`](crate::Operator).
///
/// Inputs are borrowed for the whole run, so they stay usable while outputs are written. Indexing
/// past the counts that the schema guarantees is a bug in the operator, and panics.
pub struct Io<'a> {
    pub(crate) reads: &'a [Option<BlobRead<'a>>],
    pub(crate) spares: &'a [Blob],
    /// By output position; `None` only past the last.
    pub(crate) writes: &'a mut [Option<&'a mut Blob>],
    pub(crate) wiring: &'a Wiring,
    pub(crate) label: &'a Label,
    pub(crate) cx: &'a RunContext,
    pub(crate) flops: u64,
}

impl<'a> Io<'a> {
    /// How many inputs the definition has.
    #[inline]
    pub fn input_count(&self) -> usize {
        self.wiring.inputs.len()
    }

    /// How many outputs the definition has.
    #[inline]
    pub fn output_count(&self) -> usize {
        self.wiring.output_count
    }

    /// The name of an input's blob.
    #[inline]
    pub fn input_name(&self, index: usize) -> &'a str {
        &self.label.inputs[index]
    }

    /// The name of an output's blob.
    pub fn output_name(&self, index: usize) -> &'a str {
        &self.label.outputs[index]
    }

    /// An input, which must be a tensor.
    #[inline(always)]
    pub fn input(&self, index: usize) -> Result<Input<'a>> {
        let name = self.input_name(index);
        let tensor = self.input_blob(index)?.tensor().with_context(|| format!("`{name}`"))?;
        Ok(Input { name, tensor })
    }

    /// An input that the definition may leave out.
    pub fn optional_input(&self, index: usize) -> Result<Option<Input<'a>>> {
        (index < self.input_count()).then(|| self.input(index)).transpose()
    }

    /// The first `N` inputs, which must be tensors.
    pub fn inputs<const N: usize>(&self) -> Result<[Input<'a>; N]> {
        let mut inputs = [self.input(0)?; N];
        for (index, input) in inputs.iter_mut().enumerate().skip(1) {
            *input = self.input(index)?;
        }
        Ok(inputs)
    }

    /// An input that must be a `T`.
    pub fn input_value<T: Any>(&self, index: usize) -> Result<&'a T> {
        self.input_blob(index)?.get().with_context(|| format!("`{}`", self.input_name(index)))
    }

    /// An input of any type. One that is [`held_by`](Self::held_by) an output is an error.
    #[inline(always)]
    pub fn input_blob(&self, index: usize) -> Result<&'a Blob> {
        match self.wiring.inputs[index] {
            Source::Read(lock) => Ok(self.reads[lock].as_ref().expect("inputs are locked")),
            Source::Spare(spare) => Ok(&self.spares[spare]),
            Source::Output(_) => bail!(
                "`{}` is updated in place, so it must be read as the output",
                self.input_name(index)
            ),
        }
    }

    /// The output that holds this input, if the two are one blob and the schema lists the pair as
    /// [`in_place`](crate::OperatorOptions::in_place).
    #[inline]
    pub fn held_by(&self, input: usize) -> Option<usize> {
        if let Source::Output(output) = self.wiring.inputs[input] { Some(output) } else { None }
    }

    /// A short look at an input tensor, even one that an output holds.
    #[inline]
    pub fn peek(&self, index: usize) -> Result<Input<'_>> {
        let name = self.input_name(index);
        let tensor = self.peek_blob(index).tensor().with_context(|| format!("`{name}`"))?;
        Ok(Input { name, tensor })
    }

    #[inline]
    pub(crate) fn peek_blob(&self, index: usize) -> &Blob {
        match self.wiring.inputs[index] {
            Source::Read(lock) => self.reads[lock].as_ref().expect("inputs are locked"),
            Source::Spare(spare) => &self.spares[spare],
            Source::Output(output) => self.writes[output].as_ref().expect("outputs are locked"),
        }
    }

    /// An output that starts as the tensor in `input`: itself if in place, and otherwise a copy.
    pub fn update(&mut self, input: usize, output: usize) -> Result<&mut Tensor> {
        if self.held_by(input) == Some(output) {
            self.peek(input)?;
            return Ok(self.output_blob(output).tensor_mut());
        }
        let source = self.input(input)?;
        let target = self.output_blob(output).tensor_mut();
        target.copy_on(source.device(), &source)?;
        Ok(target)
    }

    /// An output tensor, as the last run left it, for the operator to resize and fill.
    ///
    /// It is on the host if the operator is. An operator on another device places it there with
    /// [`Tensor::resize_on`].
    #[inline]
    pub fn output(&mut self, index: usize) -> &mut Tensor {
        let device = self.label.device;
        tensor_for(device, self.output_blob(index))
    }

    /// The first `N` output tensors.
    pub fn outputs<const N: usize>(&mut self) -> [&mut Tensor; N] {
        let mut outputs = self.all_outputs();
        std::array::from_fn(|_| outputs.next().expect("the schema guarantees this many outputs"))
    }

    /// Every output tensor.
    #[inline]
    pub fn all_outputs(&mut self) -> impl Iterator<Item = &mut Tensor> {
        let device = self.label.device;
        self.all_output_blobs().map(move |blob| tensor_for(device, blob))
    }

    /// Every output, of any type.
    #[inline]
    pub fn all_output_blobs(&mut self) -> impl Iterator<Item = &mut Blob> {
        self.writes.iter_mut().flatten().map(|blob| &mut **blob)
    }

    /// An output of any type.
    #[inline]
    pub fn output_blob(&mut self, index: usize) -> &mut Blob {
        self.writes[index].as_mut().expect("outputs are locked")
    }

    /// The device that the operator runs on.
    #[inline]
    pub fn device(&self) -> Device {
        self.label.device
    }

    /// The run that this is part of.
    pub fn context(&self) -> &'a RunContext {
        self.cx
    }

    /// Reports floating-point operations to observers. `count` is called only if there are any.
    #[inline(always)]
    pub fn count_flops(&mut self, count: impl FnOnce() -> u64) {
        if self.cx.is_observed() {
            self.flops += count();
        }
    }

    /// The size of all input and output tensors.
    pub(crate) fn bytes(&self) -> u64 {
        let inputs = (0..self.input_count()).map(|index| self.peek_blob(index));
        let blobs = inputs.chain(self.writes.iter().flatten().map(|blob| &**blob));
        blobs
            .filter_map(Blob::downcast_ref::<Tensor>)
            .map(|tensor| tensor.size_bytes() as u64)
            .sum()
    }
}

#[inline]
fn tensor_for(device: Device, blob: &mut Blob) -> &mut Tensor {
    let tensor = blob.tensor_mut();
    if device.is_host() && !tensor.device().is_host() {
        *tensor = Tensor::default();
    }
    tensor
}

impl fmt::Debug for Io<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Io").field("operator", self.label).finish_non_exhaustive()
    }
}
