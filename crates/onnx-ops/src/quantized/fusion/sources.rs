//! The spellings of a quantised layer, up to the real numbers that it gives.

use doppio_function_registry::FuncConfig;
use doppio_graph::{Graph, Node, NodeId, ValueId};
use doppio_kernels::conv::FilterShape;
use doppio_kernels::integer::{FilterForm, Word};
use doppio_signatures::convolution::{Conv, ConvKeys};
use doppio_tensor::{DType, Shape, Tensor, resolve_axis};

use super::{is_by_channel, only_reader, optional, producer};
use crate::convnet::window::keys;
use crate::quantized::conv::ConvInteger;
use crate::quantized::layer::WeightOrder;
use crate::quantized::linear::DequantizeLinear;
use crate::quantized::product::MatMulInteger;
use crate::support::numbers::floats;

/// The kernel copies the padding, so it is left the windows whose padding is modest.
const MAX_REACH: usize = 256;

/// What one step of each channel's sums stands for.
pub(super) enum Scales {
    Fixed(Vec<f32>),
    Value(ValueId),
}

pub(super) struct Source {
    pub(super) x: ValueId,
    pub(super) zero_point: Option<ValueId>,
    /// The codes, and any zero points.
    pub(super) weights: Vec<ValueId>,
    pub(super) order: WeightOrder,
    pub(super) form: FilterForm,
    pub(super) window: Option<(ConvKeys, Shape)>,
    pub(super) scales: Scales,
    pub(super) bias: Option<ValueId>,
}

/// Codes, and their zero points unless those are left out.
type Codes = (ValueId, Option<ValueId>);

impl Source {
    pub(super) fn ending_in(graph: &Graph, id: NodeId) -> Option<Self> {
        let node = &graph[id];
        match node.op.name() {
            "Conv" | "FC" | "FCTransposed" => Self::of_float_layer(graph, node),
            "Mul" => [[0, 1], [1, 0]].into_iter().find_map(|[sums, scales]| {
                let cast =
                    producer(graph, node.inputs[sums]).filter(|cast| cast.op.name() == "Cast")?;
                let is_private = only_reader(graph, graph.producer(node.inputs[sums])?) == Some(id);
                let sums = Some(cast.inputs[0]).filter(|_| is_private)?;
                Self::of_integer_layer(graph, sums, node.inputs[scales], false)
            }),
            _ => {
                let decoding = node.op.routine::<DequantizeLinear>()?;
                let is_by_channel =
                    decoding.granularity.axis == 1 && decoding.granularity.block_len == 0;
                let scales = Some(node.inputs[1])
                    .filter(|_| is_by_channel && decoding.dtype == DType::F32)?;
                let is_conv =
                    producer(graph, node.inputs[0])?.op.routine::<ConvInteger>().is_some();
                let sums = Some(node.inputs[0])
                    .filter(|_| is_conv && optional(graph, node, 2).is_none())?;
                Self::of_integer_layer(graph, sums, scales, true)
            }
        }
    }

    /// A layer of floats, both of whose operands were just decoded.
    fn of_float_layer(graph: &Graph, node: &Node) -> Option<Self> {
        let call = node.call()?;
        let [x, weights] = [0, 1].map(|index| producer(graph, node.inputs[index]));
        let [x, weights] = [x?, weights?];
        x.op.routine::<DequantizeLinear>()?;
        let granularity = weights.op.routine::<DequantizeLinear>()?.granularity;
        let (order, outputs_axis) = match call.name() {
            "FCTransposed" => (WeightOrder::OutputsLast, 1),
            _ => (WeightOrder::OutputsFirst, 0),
        };
        let config = call.signature::<Conv>().map(|_| call.config().clone());
        let x_scale = graph.tensor(x.inputs[1])?.item::<f32>().ok()?;
        let scales = graph.tensor(weights.inputs[1])?.data::<f32>().ok()?;
        let axis = resolve_axis(granularity.axis, graph.tensor(weights.inputs[0])?.rank()).ok();
        if scales.len() != 1 && (axis != Some(outputs_axis) || granularity.block_len != 0) {
            return None;
        }
        let scales = Scales::Fixed(scales.iter().map(|scale| scale * x_scale).collect());
        let [x, weights] = [x, weights].map(|node| (node.inputs[0], optional(graph, node, 2)));
        let layer = Self::new(graph, [x, weights], order, config, scales)?;
        Some(Self { bias: node.inputs.get(2).copied(), ..layer })
    }

    /// The sums of `MatMulInteger` or `ConvInteger`, times `scales`. A vector of those runs along the
    /// last axis, or else along that of the channels.
    fn of_integer_layer(
        graph: &Graph,
        sums: ValueId,
        scales: ValueId,
        along_channels: bool,
    ) -> Option<Self> {
        let node = producer(graph, sums).filter(|_| graph[sums].uses.len() == 1)?;
        let conv = node.op.routine::<ConvInteger>();
        if conv.is_none() {
            node.op.routine::<MatMulInteger>()?;
        }
        let pack = producer(graph, node.inputs[2])?;
        let operands = [node, pack].map(|node| (node.inputs[0], optional(graph, node, 1)));
        let (order, config) = match conv {
            None => (WeightOrder::OutputsLast, None),
            Some(ConvInteger { window, groups }) => {
                let axes = window.unplaced(graph.tensor(pack.inputs[0])?.shape().get(2..)?).ok()?;
                let config = keys(&axes).ok()?.with("pad_rule", window.rule.name()).ok()?;
                (WeightOrder::OutputsFirst, Some(config.with("group", *groups).ok()?))
            }
        };
        let layer = Self::new(graph, operands, order, config, Scales::Value(scales))?;
        let channels =
            if conv.is_none() || along_channels { layer.form.shape.out_channels } else { 1 };
        let fits =
            graph[scales].fact.dtype == Some(DType::F32) && is_by_channel(graph, scales, channels);
        fits.then_some(Self { bias: optional(graph, node, 4), ..layer })
    }

    /// `config` has the keys of a convolution.
    fn new(
        graph: &Graph,
        [(x, zero_point), (codes, zero_points)]: [Codes; 2],
        order: WeightOrder,
        config: Option<FuncConfig>,
        scales: Scales,
    ) -> Option<Self> {
        let is_byte =
            |value: ValueId| matches!(graph[value].fact.dtype, Some(DType::U8 | DType::I8));
        let weights =
            graph.tensor(codes).filter(|weights| is_byte(codes) && !weights.is_empty())?;
        if !is_byte(x) || zero_point.is_some_and(|single| !is_by_channel(graph, single, 1)) {
            return None;
        }
        let (shape, window) = match (config, weights.shape(), order) {
            (Some(config), sizes, _) => {
                let (shape, window) = convolution(&config, sizes)?;
                (shape, Some(window))
            }
            (None, &[out_channels, in_channels], WeightOrder::OutputsFirst)
            | (None, &[in_channels, out_channels], WeightOrder::OutputsLast) => {
                (FilterShape { out_channels, in_channels, groups: 1, kernel: [1, 1] }, None)
            }
            _ => return None,
        };
        let centres = match zero_points {
            Some(all) if is_by_channel(graph, all, shape.out_channels) => {
                floats(graph.tensor(all)?).ok()?
            }
            Some(_) => return None,
            None => vec![0.0],
        };
        let form = FilterForm { shape, word: Word::fastest(fit_signed_bytes(weights, &centres)) };
        let weights = std::iter::once(codes).chain(zero_points).collect();
        Some(Self { x, zero_point, weights, order, form, window, scales, bias: None })
    }
}

/// The filter's shape, and the keys and the filter's sizes in NHWC.
fn convolution(config: &FuncConfig, sizes: &[usize]) -> Option<(FilterShape, (ConvKeys, Shape))> {
    let (out_channels, depth, kernel) = match *sizes {
        [outputs, depth, width] => (outputs, depth, [1, width]),
        [outputs, depth, height, width] => (outputs, depth, [height, width]),
        _ => return None,
    };
    let keys = ConvKeys::new(&config.clone().with("order", "NHWC").ok()?).ok()?;
    let is_modest = |key| {
        config.get::<Vec<usize>>(key).is_ok_and(|all| all.iter().all(|&size| size <= MAX_REACH))
    };
    let in_channels = depth.checked_mul(keys.groups)?;
    let shape = FilterShape { out_channels, in_channels, groups: keys.groups, kernel };
    let nhwc = [&sizes[..1], &sizes[2..], &[depth]].concat().into();
    let suits = out_channels.is_multiple_of(keys.groups)
        && ["pads", "dilations"].into_iter().all(is_modest);
    suits.then_some((shape, (keys, nhwc)))
}

/// Whether every weight, less any of these zero points, is within the range of `i8`.
fn fit_signed_bytes(weights: &Tensor, zero_points: &[f64]) -> bool {
    let flip = if weights.dtype() == DType::I8 { 0x80 } else { 0 };
    let codes = weights.bytes().unwrap_or_default().iter().map(|code| code ^ flip);
    let extremes = [codes.clone().min(), codes.max()].into_iter().flatten();
    extremes.map(|code| f64::from(code) - f64::from(flip)).all(|code| {
        zero_points.iter().all(|zero_point| (-128.0..=127.0).contains(&(code - zero_point)))
    })
}
