//! Picking slices by index.

use anyhow::Result;
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_symbolic::Fact;
use doppio_tensor::{DType, Shape, resolve_axis};

const MATCH_OUTER: (&str, &str) = (
    "match_outer",
    "`indices` starts with the axes of `x` before `axis`, with a list for each. Default: false.",
);

register_signature! {
    /// `x, indices → y`: picks slices of `x` along an axis, which the axes of `indices` replace.
    Gather = |config| Gather::new(config, config.get_or("axis", 0)?), inputs: 2,
        keys: [
            ("axis", "The axis. Default: 0."),
            ("wrap_indices", "Negative indices count from the end. Default: true on axis 0."),
            ("exact_shape", "Even an empty axis gives way to the axes of `indices`. Default: false."),
            MATCH_OUTER,
        ];
    /// `Gather` along axis 1.
    BatchGather = |config| Gather::new(config, 1), inputs: 2, keys: [MATCH_OUTER];
    /// `x, indices, dy → dx`: adds each slice of `dy` to the one that it was picked from.
    BatchGatherGradient = |config| Gather::new(config, config.get_or("axis", 1)?).map(GatherGradient),
        inputs: 3, keys: [("axis", "The axis. Default: 1."), MATCH_OUTER];
}

pub struct Gather {
    axis: i64,
    match_outer: bool,
    wraps: bool,
    exact_shape: bool,
}

pub struct GatherGradient(pub Gather);

/// `x` as `[outer, len, inner]`, and `y` as `[outer, picked, inner]`.
#[derive(Clone, Copy, Debug)]
pub struct Lookup {
    pub len: usize,
    pub picked: usize,
    pub inner: usize,
    /// How far apart the index lists of successive outer positions are; 0 if they share one.
    pub list_stride: usize,
    /// What is added to a negative index.
    pub wrap: i64,
}

impl Gather {
    fn new(config: &FuncConfig, axis: i64) -> Result<Self> {
        let wraps = config.get_or("wrap_indices", axis == 0)?;
        let exact_shape = config.get_or("exact_shape", false)?;
        Ok(Self { axis, match_outer: config.get_or("match_outer", false)?, wraps, exact_shape })
    }

    /// The output's shape, and how to fill it.
    pub fn lookup(&self, x: &ArgSpec, indices: &ArgSpec) -> Result<(Shape, Lookup)> {
        indices.expect_dtype(&[DType::I32, DType::I64])?;
        let axis = x.axis(self.axis)?;
        let outer = &x.shape()[..axis];
        let len = x.shape()[axis];
        let inner = &x.shape()[axis + 1..];
        let list = indices.shape().strip_prefix(if self.match_outer { outer } else { &[] });
        let list =
            list.ok_or_else(|| indices.mismatch(format_args!("a shape that starts {outer:?}")))?;
        // An empty batch passes through, whatever the indices.
        let list = if len == 0 && !self.exact_shape { &[0] } else { list };
        let picked = list.iter().product();
        let lookup = Lookup {
            len,
            picked,
            inner: inner.iter().product(),
            list_stride: if self.match_outer { picked } else { 0 },
            wrap: if self.wraps { len as i64 } else { 0 },
        };
        Ok(([outer, list, inner].into_iter().flatten().copied().collect(), lookup))
    }
}

impl Signature for Gather {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        outputs.set(0, inputs[0].dtype(), &self.lookup(&inputs[0], &inputs[1])?.0);
        Ok(())
    }

    fn flops(&self, _: &[BufferArg], _: &OutputSpecs) -> u64 {
        0
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let [x, indices] = [inputs[0], inputs[1]];
        let mut dims = x.ranked().filter(|_| !self.match_outer)?.to_vec();
        let axis = resolve_axis(self.axis, dims.len()).ok()?;
        // An axis that may be empty gives a shape of its own.
        let len = dims[axis].number().filter(|&len| len > 0).or(self.exact_shape.then_some(0))?;
        dims.splice(axis..=axis, indices.ranked()?.iter().cloned());
        let picked = Fact::new(x.dtype, dims);
        let element = |index: i64| {
            let index = if index < 0 && self.wraps { index + len } else { index };
            x.elements.as_ref()?.get(usize::try_from(index).ok()?).cloned()
        };
        let elements =
            indices.numbers().and_then(|indices| indices.into_iter().map(element).collect());
        Some(elements.map_or(picked.clone(), |elements: Vec<_>| picked.with_elements(elements)))
    }
}

impl Signature for GatherGradient {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let x = &inputs[0];
        let dy = &inputs[2];
        dy.expect_dtype(&[DType::F32])?;
        dy.expect_len(doppio_tensor::element_count(&self.0.lookup(x, &inputs[1])?.0)?)?;
        outputs.set(0, DType::F32, x.shape());
        Ok(())
    }
}
