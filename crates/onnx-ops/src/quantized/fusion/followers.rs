//! What a quantised layer can do to its results before it stores them.

use doppio_graph::{Graph, Node, NodeId, ValueId};
use doppio_tensor::DType;

use super::sources::Source;
use super::{is_by_channel, only_reader, optional, producer};
use crate::quantized::layer::{Encoding, Finish};
use crate::quantized::linear::{DequantizeLinear, QuantizeLinear, rounding};
use crate::support::numbers::{floats, integer_limits};

pub(super) struct Followers {
    /// The last node that the layer takes the place of.
    pub(super) last: NodeId,
    pub(super) bias: Option<ValueId>,
    pub(super) finish: Finish,
    /// The codes that it adds.
    pub(super) other: Option<ValueId>,
}

impl Followers {
    /// `last` gives the real numbers of the layer.
    pub(super) fn of(graph: &Graph, last: NodeId, source: &Source) -> Self {
        let mut followers = Self { last, bias: source.bias, finish: Finish::Floats, other: None };
        if let Some((last, bias)) = added_bias(graph, last, source) {
            followers = Self { last, bias: Some(bias), ..followers };
        }
        let Some((last, own)) = encoded(graph, followers.last) else { return followers };
        let (last, finish, other) = match added_codes(graph, last, own) {
            Some((last, finish, other)) => (last, finish, Some(other)),
            None => (last, Finish::Codes(own), None),
        };
        Self { last, finish, other, ..followers }
    }
}

/// The one reader of a node if that is an `Add`, and its other operand.
fn addition(graph: &Graph, node: NodeId) -> Option<(NodeId, ValueId)> {
    let add = only_reader(graph, node).filter(|&add| graph[add].op.name() == "Add")?;
    Some((add, *graph[add].inputs.iter().find(|&&input| input != graph[node].outputs[0])?))
}

/// A vector that is added to a product which has no bias yet, or one of zeros.
fn added_bias(graph: &Graph, node: NodeId, source: &Source) -> Option<(NodeId, ValueId)> {
    let is_zero = |bias| {
        let terms = graph.tensor(bias).and_then(|bias| bias.data::<f32>().ok());
        terms.is_some_and(|terms| terms.iter().all(|&term| term == 0.0))
    };
    let has_room = source.window.is_none() && source.bias.is_none_or(is_zero);
    let channels = source.form.shape.out_channels;
    addition(graph, node).filter(|&(_, bias)| has_room && is_by_channel(graph, bias, channels))
}

/// The encoding of a `QuantizeLinear` or `DequantizeLinear`, if that is fixed and the same everywhere.
fn encoding(graph: &Graph, node: &Node, dtype: DType) -> Option<Encoding> {
    let scale = graph.tensor(node.inputs[1])?.item::<f32>().ok()?;
    let zero_point = match optional(graph, node, 2) {
        Some(given) => {
            *floats(graph.tensor(given).filter(|given| given.len() == 1)?).ok()?.first()?
        }
        None => 0.0,
    };
    let is_usual = matches!(dtype, DType::U8 | DType::I8) && scale.is_normal() && scale > 0.0;
    is_usual.then(|| Encoding {
        dtype,
        scale,
        rounding: rounding(integer_limits(dtype), zero_point),
    })
}

/// The `QuantizeLinear` that alone reads a node, perhaps through a clamp, which narrows its limits.
pub(super) fn encoded(graph: &Graph, node: NodeId) -> Option<(NodeId, Encoding)> {
    let mut reader = only_reader(graph, node)?;
    let mut real = graph[node].outputs[0];
    let clamp = graph[reader].op.properties().clamp;
    if clamp.is_some() {
        real = graph[reader].outputs[0];
        reader = only_reader(graph, reader)?;
    }
    let quantize = graph[reader].op.routine::<QuantizeLinear>()?;
    let is_plain = quantize.precision == DType::F32 && graph[reader].inputs[0] == real;
    let mut encoding = encoding(graph, &graph[reader], quantize.dtype).filter(|_| is_plain)?;
    if let Some(clamp) = clamp {
        let [least, most] = encoding.rounding.limits;
        encoding.rounding.limits =
            clamp.map(|limit| (limit / encoding.scale).round_ties_even().max(least).min(most));
    }
    Some((reader, encoding))
}

/// The codes and the encoding that a node decodes to `float32`.
pub(super) fn decoded(graph: &Graph, node: &Node) -> Option<(ValueId, Encoding)> {
    node.op.routine::<DequantizeLinear>().filter(|decoding| decoding.dtype == DType::F32)?;
    Some((node.inputs[0], encoding(graph, node, graph[node.inputs[0]].fact.dtype?)?))
}

/// Follows the codes of `quantize` through their decoding, their sum with other codes of the same
/// shape, and the encoding of that.
fn added_codes(
    graph: &Graph,
    quantize: NodeId,
    own: Encoding,
) -> Option<(NodeId, Finish, ValueId)> {
    let decode = only_reader(graph, quantize)?;
    let (_, same) = decoded(graph, &graph[decode])?;
    let (add, real) = addition(graph, decode)?;
    let (codes, other) = decoded(graph, producer(graph, real)?)?;
    let (last, sum) = encoded(graph, add)?;
    let fuses = same.scale == own.scale
        && same.rounding.zero_point == own.rounding.zero_point
        && graph[real].fact.has_shape_of(&graph[graph[decode].outputs[0]].fact);
    fuses.then_some((last, Finish::Sum { own, other, sum }, codes))
}
