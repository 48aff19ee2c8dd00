//! Changing the type of elements.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::elementwise::Cast;
use doppio_tensor::__private::NeedsHost;
use doppio_tensor::{DType, f16};

use super::movement::produce;
use crate::array::Array;
use crate::call::Call;
use crate::generated::enums::Element;
use crate::generated::kernels;

register_function!(Cast, Cuda, cast, adds: true);

fn element(dtype: DType) -> Result<Element> {
    Ok(match dtype {
        DType::F16 => Element::F16,
        DType::BF16 => Element::Bf16,
        DType::F32 => Element::F32,
        DType::F64 => Element::F64,
        DType::I8 => Element::I8,
        DType::I16 => Element::I16,
        DType::I32 => Element::I32,
        DType::I64 => Element::I64,
        DType::U8 => Element::U8,
        DType::U16 => Element::U16,
        DType::Bool => Element::Flag,
        _ => return Err(NeedsHost::because(format_args!("CUDA does not convert {dtype}"))),
    })
}

pub(super) fn convert(
    gpu: &Call,
    len: usize,
    (from, x): (DType, Array),
    (to, y): (DType, Array),
) -> Result<()> {
    kernels::cast(gpu, len, element(from)?, x, f64::INFINITY, element(to)?, y)
}

fn cast(how: &Cast, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let from = element(inputs[0].dtype())?;
    let to = element(how.to)?;
    let limit = if how.clip { f16::MAX.to_f64() } else { f64::INFINITY };
    produce(&gpu, outputs, 0, |y| {
        kernels::cast(&gpu, inputs[0].len(), from, gpu.inputs[0], limit, to, y)
    })
}
