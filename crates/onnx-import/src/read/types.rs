//! The codes of element types, and the declared types of values.

use anyhow::{Context, Result};
use doppio_graph::{Port, Size, ValueType};
use doppio_tensor::DType;

use crate::proto::{ContainerTypeProto, DimensionProto, TypeProto, ValueInfoProto};

/// In the order of their codes, from 1.
const DTYPES: [DType; 28] = {
    use DType::*;
    [
        F32, U8, I8, U16, I16, I32, I64, String, Bool, F16, F64, U32, U64, Complex64, Complex128,
        BF16, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, U4, I4, F4E2M1, F8E8M0, U2, I2, F6E2M3,
        F6E3M2,
    ]
};

/// The element type that ONNX gives this number.
pub fn dtype_of_code(code: i64) -> Result<DType> {
    let found = (1..).zip(DTYPES).find_map(|(known, dtype)| (known == code).then_some(dtype));
    found.with_context(|| format!("there is no element type {code}"))
}

/// ONNX's number for an element type, or 0 if it has none.
pub fn dtype_code(dtype: DType) -> i32 {
    (1..).zip(DTYPES).find_map(|(code, known)| (known == dtype).then_some(code)).unwrap_or(0)
}

/// The bits that one element takes in a file.
pub fn bit_width(dtype: DType) -> usize {
    match dtype {
        DType::I2 | DType::U2 => 2,
        DType::I4 | DType::U4 | DType::F4E2M1 => 4,
        DType::F6E2M3 | DType::F6E3M2 => 6,
        _ => 8 * dtype.size(),
    }
}

pub(super) fn port(info: ValueInfoProto) -> Result<Port> {
    let value_type = value_type(info.r#type.as_ref());
    let value_type = value_type.with_context(|| format!("the type of `{}`", info.name))?;
    Ok(Port::new(info.name, value_type))
}

pub(super) fn value_type(proto: Option<&TypeProto>) -> Result<ValueType> {
    let Some(proto) = proto else { return Ok(ValueType::Unknown) };
    let inner = |of: &ContainerTypeProto| value_type(of.elem_type.as_deref()).map(Box::new);
    let tensor = proto.tensor_type.as_ref().or(proto.sparse_tensor_type.as_ref());
    Ok(if let Some(tensor) = tensor.filter(|tensor| tensor.elem_type != 0) {
        let sizes = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(size).collect());
        ValueType::Tensor(dtype_of_code(tensor.elem_type.into())?, sizes)
    } else if let Some(sequence) = &proto.sequence_type {
        ValueType::Sequence(inner(sequence)?)
    } else if let Some(optional) = &proto.optional_type {
        ValueType::Optional(inner(optional)?)
    } else if let Some(map) = &proto.map_type {
        let values = value_type(map.value_type.as_deref())?.fact().dtype;
        let values = values.context("a map's values have no element type")?;
        ValueType::Map(dtype_of_code(map.key_type.into())?, values)
    } else {
        ValueType::Unknown
    })
}

/// Some exporters write a negative number for a size that may vary.
fn size(dim: &DimensionProto) -> Size {
    match dim.dim_value.map(usize::try_from) {
        Some(Ok(size)) => Size::Fixed(size),
        _ if dim.dim_param.is_empty() => Size::Any,
        _ => Size::Named(dim.dim_param.clone()),
    }
}
