//! How a fill operator finds the shape of its output.

use anyhow::{Result, anyhow, ensure};
use doppio_net::{Io, OpContext};
use doppio_tensor::Shape;

use crate::host::readable;

pub(super) const SHAPE_ARGS: [(&str, &str); 3] = [
    ("shape", "The shape, when there is no input. Default: a scalar."),
    ("extra_shape", "Dimensions that follow those from the input."),
    (
        "input_as_shape",
        "The first input lists the dimensions, rather than having them. Default: false.",
    ),
];

pub(super) struct FillShape {
    source: Source,
    /// The dimensions from the input, followed by `fixed` ones from the arguments.
    dims: Shape,
    fixed: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Argument,
    InputShape,
    InputValues,
}

impl FillShape {
    pub(super) fn new(cx: &OpContext) -> Result<Self> {
        let shape: Vec<usize> = cx.arg_or("shape", Vec::new())?;
        let extra: Vec<usize> = cx.arg_or("extra_shape", Vec::new())?;
        let as_shape = cx.arg_or("input_as_shape", false)?;
        let (source, dims) = if cx.inputs().is_empty() {
            ensure!(
                extra.is_empty() && !as_shape,
                "`extra_shape` and `input_as_shape` need an input"
            );
            (Source::Argument, shape)
        } else {
            ensure!(shape.is_empty(), "`shape` and an input cannot both give the shape");
            (if as_shape { Source::InputValues } else { Source::InputShape }, extra)
        };
        Ok(Self { source, fixed: dims.len(), dims: dims.into() })
    }

    /// The shape for this run.
    #[inline]
    pub(super) fn get(&mut self, io: &Io) -> Result<&[usize]> {
        if self.source != Source::Argument {
            self.read_input(io)?;
        }
        Ok(&self.dims)
    }

    fn read_input(&mut self, io: &Io) -> Result<()> {
        let input = io.peek(0)?;
        self.dims.drain(..self.dims.len() - self.fixed);
        if self.source == Source::InputShape {
            self.dims.insert_from_slice(0, input.shape());
            return Ok(());
        }
        input.dims::<1>()?;
        let host = readable(&input)?;
        let sizes = host.data::<i64>().map_err(|cause| input.error(cause))?;
        for (axis, &size) in sizes.iter().enumerate() {
            let size = size
                .try_into()
                .map_err(|_| input.error(anyhow!("expected dimensions, found {size}")))?;
            self.dims.insert(axis, size);
        }
        Ok(())
    }
}
