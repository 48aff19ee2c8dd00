//! How a fill operator finds the shape of its output.

use anyhow::{Result, anyhow, ensure};
use doppio_net::{Io, OpContext};
use doppio_proto::OperatorDef;
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::{DType, Shape};

use crate::host::readable;
use crate::meaning::Meaning;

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
        Self::of(cx.def())
    }

    /// The meaning of a fill whose elements have this type.
    pub(super) fn meaning(def: &OperatorDef, dtype: DType) -> Result<Meaning> {
        let Self { source, dims: fixed, .. } = Self::of(def)?;
        Ok(Meaning::shaped(move |inputs| {
            let leading = match source {
                Source::Argument => Some(&[][..]),
                Source::InputShape if fixed.is_empty() => return Some(inputs[0].retyped(dtype)),
                Source::InputShape => inputs[0].ranked(),
                Source::InputValues => inputs[0].elements.as_deref(),
            };
            let Some(leading) = leading else { return Some(Fact::of_type(dtype)) };
            Some(Fact::new(
                dtype,
                leading.iter().cloned().chain(fixed.iter().copied().map(Dim::from)),
            ))
        }))
    }

    fn of(def: &OperatorDef) -> Result<Self> {
        let shape: Vec<usize> = def.get_arg("shape")?.unwrap_or_default();
        let extra: Vec<usize> = def.get_arg("extra_shape")?.unwrap_or_default();
        let as_shape = def.get_arg("input_as_shape")?.unwrap_or(false);
        let (source, dims) = if def.input.is_empty() {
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
