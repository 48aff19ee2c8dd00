//! A trained net as the pair of nets that a predictor loads.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use doppio_blob::Blob;
use doppio_proto::tensor_proto::DataType;
use doppio_proto::{BlobProto, NetDef, OperatorDef, QTensorProto, TensorProto};
use doppio_tensor::f16;
use doppio_workspace::Workspace;

use crate::serialize_blob;

/// Returns an init net that holds the present values of `parameters`, and the net to predict with.
///
/// The predict net is `net` with its external inputs in order: first what it reads that is neither
/// a parameter nor its own result, then the parameters. If `net` declares no outputs, they are the
/// blobs that nothing in it reads. As in Caffe2, the init net gives each input a placeholder.
pub fn export(
    workspace: &Workspace,
    net: &NetDef,
    parameters: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<(NetDef, NetDef)> {
    let parameters = distinct(parameters.into_iter().map(|name| name.as_ref().to_owned()));
    let mut init = init_net(workspace, &parameters)?;
    init.name = Some(format!("{}_init", net.name()));

    let mut known: HashSet<&String> = parameters.iter().collect();
    let mut read_first = Vec::new();
    for op in &net.op {
        read_first.extend(op.input.iter().filter(|name| !known.contains(name)));
        known.extend(&op.output);
    }
    // The declared order comes first, as callers pass inputs by position.
    let needed: HashSet<&String> = read_first.iter().copied().collect();
    let declared = net.external_input.iter().filter(|name| needed.contains(name));
    let inputs = distinct(declared.chain(read_first).cloned());
    for name in &inputs {
        let placeholder = OperatorDef::new("GivenTensorFill", OperatorDef::NO_BLOBS, [name]);
        init.op.push(placeholder.with_arg("shape", [1, 1]).with_arg("values", [0.0]));
    }

    let mut predict = net.clone();
    predict.external_input = [inputs, parameters].concat();
    if predict.external_output.is_empty() {
        predict.external_output = unread_results(net);
    }
    Ok((init, predict))
}

/// A net that fills the named blobs with the values that they have in `workspace` now.
///
/// # Errors
/// If a blob is missing, or holds what no fill operator can give exactly.
pub fn init_net(
    workspace: &Workspace,
    blobs: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<NetDef> {
    let mut net = NetDef::new("init");
    for name in blobs {
        let name = name.as_ref();
        let fills = fills(name, &workspace.blob(name)?.read());
        net.op.extend(fills.with_context(|| format!("cannot export blob `{name}`"))?);
    }
    Ok(net)
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}

/// The blobs whose last value no later operator reads.
fn unread_results(net: &NetDef) -> Vec<String> {
    let mut used_later = HashSet::new();
    let mut results = Vec::new();
    for op in net.op.iter().rev() {
        results.extend(op.output.iter().rev().filter(|&name| used_later.insert(name)).cloned());
        used_later.extend(&op.input);
    }
    results.reverse();
    results
}

pub(crate) fn fills(name: &str, blob: &Blob) -> Result<Vec<OperatorDef>> {
    match serialize_blob(name, blob)? {
        BlobProto { qtensor: Some(tensor), .. } => Ok(vec![quantized_fill(name, tensor)]),
        BlobProto { tensor: Some(tensor), .. } if blob.tensor().is_ok() => {
            tensor_fills(name, tensor)
        }
        _ => bail!("an init net holds only tensors, and this is {blob}"),
    }
}

fn fill(op_type: &str, name: &str, shape: &[i64]) -> OperatorDef {
    OperatorDef::new(op_type, OperatorDef::NO_BLOBS, [name]).with_arg("shape", shape)
}

fn low_bytes(values: &[i32]) -> Vec<u8> {
    values.iter().map(|&value| value as u8).collect()
}

fn tensor_fills(name: &str, tensor: TensorProto) -> Result<Vec<OperatorDef>> {
    let fill = |op_type| fill(op_type, name, &tensor.dims);
    let data_type = tensor.data_type();
    // Types without a fill of their own go through a wider one.
    let converted = |mut fill: OperatorDef, mut convert: OperatorDef| {
        let wide = format!("{name}_wide");
        fill.output = vec![wide.clone()];
        (convert.input, convert.output) = (vec![wide], vec![name.to_owned()]);
        vec![fill, convert]
    };
    let op = |op_type| OperatorDef::new(op_type, OperatorDef::NO_BLOBS, OperatorDef::NO_BLOBS);
    Ok(vec![match data_type {
        DataType::Float => fill("GivenTensorFill").with_arg("values", tensor.float_data),
        DataType::Int32 => fill("GivenTensorIntFill").with_arg("values", tensor.int32_data),
        DataType::Int64 => fill("GivenTensorInt64Fill").with_arg("values", tensor.int64_data),
        DataType::Bool => fill("GivenTensorBoolFill").with_arg("values", tensor.int32_data),
        DataType::String => fill("GivenTensorStringFill").with_arg("values", tensor.string_data),
        DataType::Uint8 => fill("GivenTensorByteStringToUInt8Fill")
            .with_arg("values", [low_bytes(&tensor.int32_data)]),
        DataType::Double => {
            ensure!(
                tensor.double_data.iter().all(|&x| x.is_nan() || f64::from(x as f32) == x),
                "an init net would round its float64 values to float32; cast it, or use `Save`"
            );
            fill("GivenTensorDoubleFill").with_arg("values", tensor.double_data)
        }
        DataType::Float16 => {
            let widen = |&bits: &i32| f16::from_bits(bits as u16).to_f32();
            let values: Vec<f32> = tensor.int32_data.iter().map(widen).collect();
            return Ok(converted(
                fill("GivenTensorFill").with_arg("values", values),
                op("FloatToHalf"),
            ));
        }
        _ => {
            let fill = fill("GivenTensorIntFill").with_arg("values", tensor.int32_data);
            return Ok(converted(fill, op("Cast").with_arg("to", i32::from(data_type))));
        }
    }])
}

fn quantized_fill(name: &str, tensor: QTensorProto) -> OperatorDef {
    let fill = if tensor.data_type() == DataType::Int32 {
        fill("Int8GivenIntTensorFill", name, &tensor.dims).with_arg("values", tensor.data)
    } else {
        fill("Int8GivenTensorFill", name, &tensor.dims).with_arg("values", low_bytes(&tensor.data))
    };
    fill.with_arg("Y_scale", tensor.scale).with_arg("Y_zero_point", tensor.bias as i64)
}
