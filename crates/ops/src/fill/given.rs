//! Tensors that are spelled out in an argument, as the weights of an exported model are.

use anyhow::{Result, bail, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_proto::OperatorDef;
use doppio_tensor::{ByteString, DType, Device, Element, Tensor, element_count, with_dtype};

use super::dtype_arg;
use super::shape::{FillShape, SHAPE_ARGS};
use crate::meaning::register_meaning;

macro_rules! given_fills {
    ($($(#[doc = $doc:literal])+ $name:ident = $dtype:expr, $values:expr;)+) => {
        register_operator! {$(
            $(#[doc = $doc])+
            $name = |cx| GivenFill::new(cx, $dtype, $values), inputs: 0..=1, pure: true, gradient: none,
                args: [("values", "The elements, in row-major order.")], args: SHAPE_ARGS;
        )+}
        register_meaning! {$($name = |def| FillShape::meaning(def, element_type(def, $dtype)?);)+}
    };
}

given_fills! {
    /// `[like] → y`: a tensor of `values`. They are `float32` unless the argument `dtype` says
    /// otherwise.
    GivenTensorFill = None, listed;
    /// `[like] → y`: a `float64` tensor of `values`.
    GivenTensorDoubleFill = Some(DType::F64), listed;
    /// `[like] → y`: a `bool` tensor of `values`.
    GivenTensorBoolFill = Some(DType::Bool), listed;
    /// `[like] → y`: an `int16` tensor of `values`.
    GivenTensorInt16Fill = Some(DType::I16), listed;
    /// `[like] → y`: an `int32` tensor of `values`.
    GivenTensorIntFill = Some(DType::I32), listed;
    /// `[like] → y`: an `int64` tensor of `values`.
    GivenTensorInt64Fill = Some(DType::I64), listed;
    /// `[like] → y`: a string tensor of `values`.
    GivenTensorStringFill = Some(DType::String), listed;
    /// `[like] → y`: a `uint8` tensor of the bytes of the one string in `values`.
    GivenTensorByteStringToUInt8Fill = Some(DType::U8), |cx, _| bytes(cx);
}

/// The type that the operator's name fixes, or else that of the argument `dtype`.
fn element_type(def: &OperatorDef, fixed: Option<DType>) -> Result<DType> {
    fixed.map_or_else(|| Ok(dtype_arg(def, "dtype")?.unwrap_or(DType::F32)), Ok)
}

/// From this many bytes, a first run shares its values with the output.
const LARGE: usize = 1 << 16;

struct GivenFill {
    shape: FillShape,
    values: Tensor,
}

impl GivenFill {
    fn new(
        cx: &OpContext,
        dtype: Option<DType>,
        values: fn(&OpContext, DType) -> Result<Tensor>,
    ) -> Result<Self> {
        Ok(Self { shape: FillShape::new(cx)?, values: values(cx, element_type(cx.def(), dtype)?)? })
    }
}

impl Operator for GivenFill {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let shape = self.shape.get(io)?;
        let expected = element_count(shape)?;
        let found = self.values.len();
        ensure!(expected == found, "shape {shape:?} needs {expected} values, found {found}");
        self.values.reshape(shape)?;
        let device = if self.values.dtype() == DType::String { Device::Cpu } else { io.device() };
        let output = io.output(0);
        if device == Device::Cpu
            && output.capacity_bytes() == 0
            && self.values.size_bytes() >= LARGE
        {
            // An init net runs once, so its weights need never be copied.
            *output = self.values.share()?;
            return Ok(());
        }
        output.copy_on(device, &self.values)
    }
}

fn vector<T: Element>(values: &[T]) -> Result<Tensor> {
    Tensor::from_slice(&[values.len()], values)
}

fn listed(cx: &OpContext, dtype: DType) -> Result<Tensor> {
    match cx.def().find_arg("values") {
        // Weights are large, so they go straight into the tensor.
        Some(values) if dtype == DType::F32 && !values.floats.is_empty() => vector(&values.floats),
        _ => with_dtype!(dtype, T in [f32, f64, bool, i16, i32, i64, ByteString] => {
            vector(&cx.arg_or::<Vec<T>>("values", Vec::new())?)
        }),
    }
}

fn bytes(cx: &OpContext) -> Result<Tensor> {
    match cx.def().find_arg("values").map(|values| &values.strings[..]) {
        Some([string]) => vector(string),
        _ => bail!("argument `values`: expected a list of one string"),
    }
}
