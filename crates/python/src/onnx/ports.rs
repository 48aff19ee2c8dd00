//! Inputs and outputs, as ONNX Runtime describes them.

use doppio::onnx::{Port, Size, ValueType};
use doppio::tensor::DType;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

/// A name, a type as ONNX spells it, and the dimensions.
pub(crate) type PyPort = (String, String, Vec<Py<PyAny>>);

pub(crate) fn ports(py: Python, ports: &[Port]) -> PyResult<Vec<PyPort>> {
    let size = |size: &Size| match size {
        Size::Fixed(size) => size.into_py_any(py),
        Size::Named(name) => name.into_py_any(py),
        _ => Ok(py.None()),
    };
    let port = |Port { name, value_type, .. }: &Port| {
        let sizes = match value_type {
            ValueType::Tensor(_, Some(sizes)) => &sizes[..],
            _ => &[],
        };
        Ok((name.clone(), type_name(value_type), sizes.iter().map(size).collect::<PyResult<_>>()?))
    };
    ports.iter().map(port).collect()
}

/// As in `seq(tensor(float))`.
fn type_name(value_type: &ValueType) -> String {
    let element = |dtype: &DType| match dtype {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        DType::F8E8M0 | DType::F6E2M3 | DType::F6E3M2 | DType::F4E2M1 => {
            dtype.name().trim_end_matches(['f', 'n', 'u']).replace('_', "")
        }
        _ => dtype.name().replace('_', ""),
    };
    match value_type {
        ValueType::Tensor(dtype, _) => format!("tensor({})", element(dtype)),
        ValueType::Sequence(inner) => format!("seq({})", type_name(inner)),
        ValueType::Optional(inner) => format!("optional({})", type_name(inner)),
        ValueType::Map(key, value) => format!("map({},tensor({}))", element(key), element(value)),
        _ => String::new(),
    }
}
