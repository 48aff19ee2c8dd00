//! Normalising over the last axes: by mean and variance, or by the mean square alone.
//!
//! Statistics are computed in `float32` at least, whatever `stash_type` says. It sets only the type
//! in which they are returned.

use crate::prelude::*;

register_operator! {
    LayerNormalization = layer_normalization, inputs: 2..=3;
    RMSNormalization = rms_normalization, inputs: 2;
    // ONNX Runtime's older name, which its optimiser writes into the standard's domain.
    SimplifiedLayerNormalization = rms_normalization, inputs: 2;
}

/// A normalisation over the axes from `axis` on.
#[derive(Clone, Copy)]
pub(super) struct Norm {
    pub(super) axis: i64,
    pub(super) epsilon: f32,
}

/// More parameters than any real layer has, which a damaged model may yet claim.
const MAX_PARAMETERS: usize = 1 << 24;

impl Norm {
    fn of(node: &Node) -> Result<Self> {
        Ok(Self { axis: node.attr_or("axis", -1)?, epsilon: node.attr_or("epsilon", 1e-5)? })
    }

    fn config(self) -> Result<FuncConfig> {
        FuncConfig::new().with("axis", self.axis)?.with("epsilon", self.epsilon)
    }

    /// The length of a parameter, if it surely has one element for each that is normalised together.
    fn whole_row(self, node: &Node, x: Value, parameter: Value) -> Option<usize> {
        let axes =
            if self.axis < 0 { self.axis.checked_neg()? } else { node.rank(x)? as i64 - self.axis };
        let shape = node.fact(parameter).shape()?;
        let is_whole = shape.len() as i64 == axes && !shape.contains(&1);
        let len = doppio_tensor::element_count(&shape).ok()?;
        (is_whole && len <= MAX_PARAMETERS).then_some(len)
    }

    /// The result before any scale, the mean and the deviation.
    pub(super) fn standardize(self, node: &mut Node, x: Value) -> Result<Vec<Value>> {
        node.call_many("LayerNorm", self.config()?, &[x], 3)
    }

    /// The result and, if the node has more outputs, the mean and the inverse deviation.
    pub(super) fn centred(
        self,
        node: &mut Node,
        [x, scale]: [Value; 2],
        bias: Option<Value>,
    ) -> Result<Vec<Value>> {
        let len = self.whole_row(node, x, scale);
        let len = len.filter(|_| bias.is_none_or(|bias| self.whole_row(node, x, bias) == len));
        let outputs = if let Some(len) = len {
            let bias = match bias {
                Some(bias) => bias,
                None => node.constant(Tensor::zeros(node.dtype(x)?, &[len])?),
            };
            let config = self.config()?.with("elementwise_affine", true)?;
            node.call_many("LayerNorm", config, &[x, scale, bias], 3)?
        } else {
            let mut outputs = self.standardize(node, x)?;
            let scaled = node.op("Mul", &[outputs[0], scale])?;
            outputs[0] = bias.map_or(Ok(scaled), |bias| node.op("Add", &[scaled, bias]))?;
            outputs
        };
        if node.output_count() == 1 {
            return Ok(vec![outputs[0]]);
        }
        // The function's statistics have one axis for all that are normalised, not one for each.
        let axes = self.axes(node, x)?;
        let mean = node.op("ReduceMean", &[x, axes])?;
        let shape = node.op("Shape", &[mean])?;
        let inverse = node.op("Reciprocal", &[outputs[2]])?;
        let inverse = node.op_with("Reshape", &[inverse, shape], &[("allowzero", true.into())])?;
        Ok(vec![outputs[0], mean, inverse])
    }

    /// `x` over the root of its mean square, times `scale`.
    pub(super) fn rms(self, node: &mut Node, [x, scale]: [Value; 2]) -> Result<Value> {
        let dtypes = [node.dtype(x)?, node.dtype(scale)?];
        if dtypes == [DType::F32; 2] && self.whole_row(node, x, scale).is_some() {
            return node.call("RmsNorm", self.config()?, &[x, scale]);
        }
        let inverse = self.inverse_rms(node, x)?;
        let normalized = node.op("Mul", &[x, inverse])?;
        let normalized = node.cast(normalized, dtypes[1])?;
        node.op("Mul", &[normalized, scale])
    }

    pub(super) fn inverse_rms(self, node: &mut Node, x: Value) -> Result<Value> {
        let axes = self.axes(node, x)?;
        let squares = node.op("Mul", &[x, x])?;
        let mean = node.op("ReduceMean", &[squares, axes])?;
        let epsilon = node.number(self.epsilon.into(), x)?;
        let guarded = node.op("Add", &[mean, epsilon])?;
        let root = node.op("Sqrt", &[guarded])?;
        node.op("Reciprocal", &[root])
    }

    fn axes(self, node: &mut Node, x: Value) -> Result<Value> {
        if let Some(rank) = node.rank(x) {
            let first = resolve_axis(self.axis, rank)?;
            return node.integers(&Vec::from_iter(first as i64..rank as i64));
        }
        let [first, zero, step] =
            [self.axis, 0, 1].map(|number| node.constant(Tensor::scalar(number)));
        let shape = node.op("Shape", &[x])?;
        let end = if self.axis < 0 { zero } else { node.op("Size", &[shape])? };
        node.op("Range", &[first, end, step])
    }
}

fn layer_normalization(node: &mut Node) -> Result<Vec<Value>> {
    let x = node.input(0)?;
    let operands = [node.widen(x)?, node.widen(node.input(1)?)?];
    let bias = node.optional_input(2).map(|bias| node.widen(bias)).transpose()?;
    let results = Norm::of(node)?.centred(node, operands, bias)?;
    let stash = node.attr_or("stash_type", DType::F32)?;
    let typed = results.into_iter().zip([node.dtype(x)?, stash, stash]);
    typed.map(|(result, dtype)| node.narrow(result, dtype)).collect()
}

fn rms_normalization(node: &mut Node) -> Result<Vec<Value>> {
    let scale = node.input(1)?;
    let operands @ [x, _] = [node.widen(node.input(0)?)?, node.widen(scale)?];
    let norm = Norm::of(node)?;
    let y = norm.rms(node, operands)?;
    let mut outputs = vec![node.narrow(y, node.dtype(scale)?)?];
    if node.output_count() > 1 {
        let inverse = norm.inverse_rms(node, x)?;
        outputs.push(node.narrow(inverse, node.attr_or("stash_type", DType::F32)?)?);
    }
    Ok(outputs)
}
