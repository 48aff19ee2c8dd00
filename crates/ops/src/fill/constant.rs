//! Tensors of one value.

use anyhow::{Result, bail, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_proto::OperatorDef;
use doppio_tensor::{ByteString, DType, Device, Tensor, f16, with_dtype};

use super::shape::{FillShape, SHAPE_ARGS};
use super::{dtype_arg, on_host};
use crate::meaning::register_meaning;
use crate::rows::clear;

register_operator! {
    /// `[like], [value] → y`: a tensor whose elements are all `value`, or the one element of the
    /// second input.
    ConstantFill = ConstantFill::new, inputs: 0..=2, pure: true, in_place: [(0, 0)], gradient: none,
        args: SHAPE_ARGS,
        args: [
            ("value", "The value. Default: 0, false or the empty string."),
            ("dtype", "The type. Default: `int64` for an integer `value`, and otherwise `float32`."),
        ];
    /// `[like] → y`: `ConstantFill` of `float16`.
    Float16ConstantFill = ConstantFill::of_halves, inputs: 0..=1, pure: true, gradient: none,
        args: SHAPE_ARGS, args: [("value", "The value. Default: 0.")];
    /// `[like] → y`: zeros, with `value` on the diagonal. That of a tall matrix starts again after
    /// each square and one more row. More than two dimensions must be equal.
    DiagonalFill = diagonal, inputs: 0..=1, pure: true, gradient: none, args: SHAPE_ARGS,
        args: [("value", "The value. Default: 0."), ("dtype", "The type, as for `ConstantFill`.")];
}

register_meaning! {
    ConstantFill | DiagonalFill = |def| FillShape::meaning(def, value_type(def)?);
    Float16ConstantFill = |def| FillShape::meaning(def, DType::F16);
}

struct ConstantFill {
    shape: FillShape,
    value: Tensor,
    /// Off the host, the latest result, which later runs copy without leaving the device.
    on_device: Option<Tensor>,
}

impl ConstantFill {
    fn new(cx: &OpContext) -> Result<Self> {
        Ok(Self { shape: FillShape::new(cx)?, value: value_arg(cx)?, on_device: None })
    }

    fn of_halves(cx: &OpContext) -> Result<Self> {
        let value = Tensor::scalar(f16::from_f32(cx.arg_or("value", 0.0)?));
        Ok(Self { shape: FillShape::new(cx)?, value, on_device: None })
    }
}

fn value_type(def: &OperatorDef) -> Result<DType> {
    let argument = def.find_arg("value");
    let integer = argument.is_some_and(|argument| argument.f.is_none() && argument.i.is_some());
    Ok(dtype_arg(def, "dtype")?.unwrap_or(if integer { DType::I64 } else { DType::F32 }))
}

fn value_arg(cx: &OpContext) -> Result<Tensor> {
    let dtype = value_type(cx.def())?;
    match dtype {
        DType::F16 => Ok(Tensor::scalar(f16::from_f32(cx.arg_or("value", 0.0)?))),
        DType::U8 => match u8::try_from(cx.arg_or("value", 0i64)?) {
            Ok(byte) => Ok(Tensor::scalar(byte)),
            Err(_) => bail!("argument `value`: expected an integer from 0 to 255"),
        },
        _ => with_dtype!(dtype, T in [f32, f64, i8, i16, i32, i64, u16, bool, ByteString] => {
            Ok(Tensor::scalar(cx.arg_or("value", T::default())?))
        }),
    }
}

#[inline]
fn repeat(value: &Tensor, shape: &[usize], output: &mut Tensor) -> Result<()> {
    with_dtype!(value.dtype(), T in all => {
        output.resized::<T>(shape)?.fill(value.item()?);
        Ok(())
    })
}

impl Operator for ConstantFill {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let shape = self.shape.get(io)?;
        let device = io.device();
        if io.input_count() == 2 {
            let given = io.peek(1)?;
            given.expect_dtype(&[self.value.dtype()])?;
            if given.len() != 1 {
                return Err(given.mismatch("one element"));
            }
            self.value.copy_on(Device::Cpu, &given)?;
            self.on_device = None;
        }
        if device.is_host() {
            return repeat(&self.value, shape, io.output(0));
        }
        let filled = match &mut self.on_device {
            Some(filled) if filled.shape() == shape => filled,
            stale => {
                let mut staged = Tensor::default();
                repeat(&self.value, shape, &mut staged)?;
                stale.insert(staged.to_device(device)?)
            }
        };
        io.output(0).copy_on(device, filled)
    }
}

fn diagonal(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut shape = FillShape::new(cx)?;
    let value = value_arg(cx)?;
    Ok(move |io: &mut Io| {
        let shape = shape.get(io)?;
        ensure!(
            shape.len() == 2 || shape.len() > 2 && shape.iter().all(|&size| size == shape[0]),
            "expected two dimensions, or more that are equal, found {shape:?}"
        );
        on_host(io, |y| {
            clear(y, value.dtype(), shape, &[])?;
            let step = shape[1..].iter().fold(1, |step, size| step * size + 1);
            (0..y.len()).step_by(step).try_for_each(|at| y.copy_range(at, &value, 0, 1))
        })
    })
}
