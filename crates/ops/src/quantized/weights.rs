//! Weights that are quantized when a model starts, as those for the engine `DNNLOWP` are.

use anyhow::{Context, Result, bail, ensure};
use doppio_net::gradient::none;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Tensor};

use super::tensor::{Encoding, QuantizedTensor};

pub(super) const RULE_ARGS: [(&str, &str); 3] = [
    (
        "quantize_channelwise",
        "Gives float weights a scale for each output channel. Default: for the engine `DNNLOWP_ROWWISE`.",
    ),
    ("quantize_groupwise", "Gives them one for each `group`. Default: no."),
    ("preserve_weight_sparsity", "Makes their ranges symmetric about zero. Default: no."),
];

register_operator! {
    /// `w, bias? → weights, bias?`: quantizes the weights of `Int8FC` or `Int8Conv`, unless they are
    /// quantized already. The second output is the bias in `int32` steps.
    Int8FCPackWeight | Int8ConvPackWeight = pack, inputs: 1..=2, outputs: 1..=2, pure: true,
        gradient: none, args: RULE_ARGS, args: [
            ("axis_w", "The first axis of the weights of one output channel. Default: 1."),
            ("group", "The number of groups of channels. Default: 1."),
            ("in_scale", "The scale of the layer's input, which the second output needs."),
        ];
}

/// Bytes with one encoding, or one for each output channel.
#[derive(Clone, Default)]
pub(super) struct Weights {
    pub(super) data: Tensor,
    pub(super) encodings: Vec<Encoding>,
}

/// How float weights are quantized.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    axis: i64,
    /// The number of scales, or `None` for as many as there are channels.
    scales: Option<usize>,
    is_symmetric: bool,
}

impl Rule {
    pub(super) fn new(cx: &OpContext) -> Result<Self> {
        let by_channel = cx.arg_or(RULE_ARGS[0].0, cx.def().engine() == "DNNLOWP_ROWWISE")?;
        let groups = if cx.arg_or(RULE_ARGS[1].0, false)? { cx.arg_or("group", 1)? } else { 1 };
        Ok(Self {
            axis: cx.arg_or("axis_w", 1)?,
            scales: (!by_channel).then_some(groups),
            is_symmetric: cx.arg_or(RULE_ARGS[2].0, false)?,
        })
    }

    pub(super) fn quantize(self, floats: Input) -> Result<Weights> {
        let values = floats.data::<f32>()?;
        ensure!(!values.is_empty(), floats.mismatch("at least one weight"));
        let channels: usize = floats.shape()[..floats.axis(self.axis)?].iter().product();
        let scales = self.scales.unwrap_or(channels);
        if !channels.is_multiple_of(scales) {
            return Err(floats.mismatch(format_args!("channels that divide into {scales} groups")));
        }
        let mut data = Tensor::zeros(DType::U8, floats.shape())?;
        let mut encodings = Vec::new();
        let run = values.len() / scales;
        for (bytes, values) in data.data_mut::<u8>()?.chunks_mut(run).zip(values.chunks(run)) {
            let encoding = Encoding::spanning(values, self.is_symmetric);
            let encoding = encoding.map_err(|error| floats.error(error))?;
            bytes.iter_mut().zip(values).for_each(|(byte, &value)| *byte = encoding.encode(value));
            let copies = if scales == 1 { 1 } else { channels / scales };
            encodings.extend(std::iter::repeat_n(encoding, copies));
        }
        Ok(Weights { data, encodings })
    }
}

fn pack(cx: &OpContext) -> Result<impl Operator + use<>> {
    ensure!(cx.outputs().len() <= cx.inputs().len(), "a second output needs a bias");
    let rule = Rule::new(cx)?;
    let input_scale: Option<f32> = cx.arg("in_scale")?;
    Ok(move |io: &mut Io| {
        let weights = match io.input_blob(0)?.downcast_ref() {
            Some(QuantizedTensor { data, encoding }) => {
                Weights { data: data.to_device(data.device())?, encodings: vec![*encoding] }
            }
            None => rule.quantize(io.input(0)?)?,
        };
        if io.output_count() > 1 {
            let bias = match io.input_blob(1)?.downcast_ref::<QuantizedTensor>() {
                Some(bias) => bias.clone(),
                None => {
                    let input_scale = input_scale.context("argument `in_scale` is missing")?;
                    in_steps(io.input(1)?, input_scale, &weights.encodings)?
                }
            };
            io.output_blob(1).set(bias);
        }
        io.output_blob(0).set(weights);
        Ok(())
    })
}

fn in_steps(bias: Input, input_scale: f32, weights: &[Encoding]) -> Result<QuantizedTensor> {
    let [Encoding { scale, .. }] = weights else {
        bail!("a quantized bias has one scale, but these weights have several");
    };
    let step = input_scale * scale;
    let steps = bias.data::<f32>()?.iter().map(|bias| (bias / step).round_ties_even() as i32);
    QuantizedTensor::new(Tensor::from_slice(bias.shape(), &Vec::from_iter(steps))?, step, 0)
}
