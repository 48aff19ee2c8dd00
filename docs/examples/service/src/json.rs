//! Tensors of `float32` and `int64` as JSON.

use anyhow::{Context, Result, ensure};
use doppio_onnx::{DType, Port, Tensor, ValueType};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// As in `{"shape": [1, 2], "data": [0, 1]}`. A float that is not finite is written as `null`.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct JsonTensor {
    shape: Vec<usize>,
    data: Value,
}

/// Reads each input as the type that its port declares. The predictor checks the rest.
pub(crate) fn decode(inputs: &[JsonTensor], ports: &[Port]) -> Result<Vec<Tensor>> {
    ensure!(inputs.len() <= ports.len(), "expected at most {} inputs", ports.len());
    let tensor = |JsonTensor { shape, data }: &JsonTensor, port: &Port| match port.value_type {
        ValueType::Tensor(DType::I64, _) => {
            Tensor::from_slice(shape, &Vec::<i64>::deserialize(data)?)
        }
        _ => Tensor::from_slice(shape, &Vec::<f32>::deserialize(data)?),
    };
    let named = |(input, port): (_, &Port)| {
        tensor(input, port).with_context(|| format!("input `{}`", port.name))
    };
    inputs.iter().zip(ports).map(named).collect()
}

pub(crate) fn encode(outputs: &[Tensor]) -> Result<Vec<JsonTensor>> {
    let json = |tensor: &Tensor| {
        let data = match tensor.dtype() {
            DType::I64 => tensor.data::<i64>()?.into(),
            _ => tensor.data::<f32>()?.into(),
        };
        Ok(JsonTensor { shape: tensor.shape().to_vec(), data })
    };
    outputs.iter().map(json).collect()
}
