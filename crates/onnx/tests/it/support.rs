//! Short ways to write models and tensors.

use anyhow::Result;
use doppio_onnx::__private::dtype_code;
use doppio_onnx::__private::proto::*;
use doppio_onnx::{Model, Predictor, PredictorOptions};
use doppio_tensor::{ByteString, DType, Element, Tensor};
use prost::Message;

pub(crate) fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor {
    Tensor::from_slice(shape, values).unwrap()
}

pub(crate) fn vector<T: Element>(values: &[T]) -> Tensor {
    tensor(&[values.len()], values)
}

pub(crate) fn strings(shape: &[usize], texts: &[&str]) -> Tensor {
    tensor(shape, &Vec::from_iter(texts.iter().map(|&text| ByteString::from(text))))
}

/// A tensor as a file holds it.
pub(crate) fn stored(name: &str, tensor: &Tensor) -> TensorProto {
    TensorProto {
        name: name.into(),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: dtype_code(tensor.dtype()),
        raw_data: tensor.bytes().map(|bytes| bytes.to_vec().into()),
        string_data: tensor.data().map(<[_]>::to_vec).unwrap_or_default(),
        ..TensorProto::default()
    }
}

/// A node from a line such as `y, z = Op(a, _, b)`, where `_` is left out. `a.b.Op` is of domain `a.b`.
pub(crate) fn node(line: &str) -> NodeProto {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let (operator, inputs) = call.trim_end_matches(')').split_once('(').unwrap();
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
    NodeProto {
        input: names(inputs),
        output: names(outputs),
        op_type: op_type.into(),
        domain: domain.into(),
        ..NodeProto::default()
    }
}

pub(crate) fn names(list: &str) -> Vec<String> {
    let names = list.split(", ").filter(|name| !name.is_empty());
    names.map(|name| if name == "_" { "" } else { name }.to_owned()).collect()
}

/// What an attribute can be set to.
pub(crate) trait Setting {
    fn store(self, attribute: &mut AttributeProto);
}

macro_rules! settings {
    ($($type:ty => $field:ident = $convert:expr;)+) => {$(
        impl Setting for $type {
            fn store(self, attribute: &mut AttributeProto) {
                attribute.$field = $convert(self);
            }
        }
    )+};
}

settings! {
    i64 => i = Some;
    f32 => f = Some;
    &str => s = |text: &str| Some(text.into());
    DType => i = |dtype| Some(dtype_code(dtype).into());
    Vec<i64> => ints = Vec::from;
    Vec<f32> => floats = Vec::from;
    Vec<&str> => strings = |texts: Vec<&str>| texts.into_iter().map(Into::into).collect();
    Tensor => t = |tensor| Some(stored("", &tensor));
    GraphProto => g = Some;
}

pub(crate) trait NodeExt {
    fn with(self, name: &str, setting: impl Setting) -> Self;
}

impl NodeExt for NodeProto {
    fn with(mut self, name: &str, setting: impl Setting) -> Self {
        setting.store(
            self.attribute.push_mut(AttributeProto { name: name.into(), ..Default::default() }),
        );
        self
    }
}

/// A graph whose inputs and outputs have no declared types.
pub(crate) fn graph(inputs: &str, nodes: impl Into<Vec<NodeProto>>, outputs: &str) -> GraphProto {
    let ports = |list| {
        Vec::from_iter(names(list).into_iter().map(|name| ValueInfoProto { name, r#type: None }))
    };
    GraphProto {
        input: ports(inputs),
        node: nodes.into(),
        output: ports(outputs),
        ..Default::default()
    }
}

/// A tensor's type, in which a size of `None` may vary.
pub(crate) fn tensor_type(
    dtype: DType,
    sizes: impl IntoIterator<Item = Option<usize>>,
) -> TypeProto {
    let dim = |size: Option<usize>| DimensionProto {
        dim_value: size.map(|size| size as i64),
        ..Default::default()
    };
    let shape = Some(TensorShapeProto { dim: sizes.into_iter().map(dim).collect() });
    TypeProto {
        tensor_type: Some(TensorTypeProto { elem_type: dtype_code(dtype), shape }),
        ..Default::default()
    }
}

/// A model in this opset, which may also use the domain `test`.
pub(crate) fn model(opset: i64, graph: GraphProto) -> ModelProto {
    let import =
        |(domain, version): (&str, _)| OperatorSetIdProto { domain: domain.into(), version };
    let domains = [("", opset), ("test", 1), ("com.microsoft", 1), ("ai.onnx.ml", 3)];
    ModelProto {
        ir_version: 10,
        opset_import: domains.map(import).into(),
        graph: Some(graph),
        ..Default::default()
    }
}

/// The model with the types and ranks of these inputs declared, and their sizes if they are `fixed`.
pub(crate) fn typed(model: &ModelProto, inputs: &[&Tensor], fixed: bool) -> ModelProto {
    let mut model = model.clone();
    for (port, input) in model.graph.as_mut().unwrap().input.iter_mut().zip(inputs) {
        let sizes = input.shape().iter().map(|&size| fixed.then_some(size));
        port.r#type = Some(tensor_type(input.dtype(), sizes));
    }
    model
}

pub(crate) fn load(model: &ModelProto) -> Result<Predictor> {
    Model::from_bytes(&model.encode_to_vec())?.into_predictor()
}

/// The whole chain of an error.
#[track_caller]
pub(crate) fn refusal<T: std::fmt::Debug>(outcome: Result<T>) -> String {
    format!("{:#}", outcome.unwrap_err())
}

/// Asserts that a model gives these outputs, floats to within rounding: with fixed and with varying
/// sizes, optimised and not, on fresh and on used buffers, and with its inputs as constants.
#[track_caller]
pub(crate) fn check(model: &ModelProto, inputs: &[&Tensor], expected: &[&Tensor]) {
    for (fixed, optimize) in [(true, true), (false, true), (false, false)] {
        let read = Model::from_bytes(&typed(model, inputs, fixed).encode_to_vec()).unwrap();
        let predictor =
            read.into_predictor_with(&PredictorOptions::new().optimize(optimize)).unwrap();
        for _ in 0..2 {
            assert_close(&predictor.run(inputs).unwrap(), expected);
        }
    }
    let mut folded = model.clone();
    let graph = folded.graph.as_mut().unwrap();
    let constants =
        graph.input.drain(..).zip(inputs).map(|(port, input)| stored(&port.name, input));
    graph.initializer.extend(constants);
    assert_close(&load(&folded).unwrap().run(&[]).unwrap(), expected);
}

/// Like [`check`], for a model of one node.
#[track_caller]
pub(crate) fn check_node(opset: i64, node: NodeProto, inputs: &[&Tensor], expected: &[&Tensor]) {
    check(&single(opset, node), inputs, expected);
}

/// The error of a model of one node, at load or in a run.
#[track_caller]
pub(crate) fn node_refusal(opset: i64, node: NodeProto, inputs: &[&Tensor]) -> String {
    refusal(load(&typed(&single(opset, node), inputs, false)).and_then(|model| model.run(inputs)))
}

fn single(opset: i64, node: NodeProto) -> ModelProto {
    model(opset, graph(&node.input.join(", "), [node.clone()], &node.output.join(", ")))
}

#[track_caller]
fn assert_close(found: &[Tensor], expected: &[&Tensor]) {
    assert_eq!(found.len(), expected.len());
    for (found, &expected) in found.iter().zip(expected) {
        let (Ok(a), Ok(b)) = (found.data::<f32>(), expected.data::<f32>()) else {
            assert_eq!(found, expected);
            continue;
        };
        let is_close = |(a, b): (&f32, &f32)| {
            a == b
                || (a.is_nan() && b.is_nan())
                || (b.is_finite() && (a - b).abs() <= 1e-5 * b.abs().max(1.0))
        };
        let agrees = found.shape() == expected.shape() && a.iter().zip(b).all(is_close);
        assert!(agrees, "found {found:?}\nexpected {expected:?}");
    }
}

/// The steps that a model is optimised to, when the sizes of these inputs may vary.
pub(crate) fn steps(model: &ModelProto, inputs: &[&Tensor]) -> Vec<String> {
    let predictor = load(&typed(model, inputs, false)).unwrap();
    predictor.net().op.iter().map(|op| op.r#type().to_owned()).collect()
}

/// Seeded numbers from 0 up to `limit`.
pub(crate) fn seeded(seed: u64, len: usize, limit: u8) -> impl Iterator<Item = u8> {
    let next = |state: &u64| {
        Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407))
    };
    let states = std::iter::successors(Some(seed), next).skip(2).take(len);
    states.map(move |state| ((state >> 33) % (u64::from(limit) + 1)) as u8)
}
