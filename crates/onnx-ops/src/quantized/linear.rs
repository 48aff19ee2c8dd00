//! From real numbers to codes, and back.

use doppio_kernels::integer::{self, Rounding};
use doppio_tensor::Element;

use super::granularity::{Granularity, Sharing};
use crate::prelude::*;
use crate::support::buffers::{bytes_mut, resized};
use crate::support::numbers::{
    Narrowing, floats, integer_limits, is_integer, store_floats, store_narrowed,
};

register_operator! {
    QuantizeLinear = quantize, inputs: 2..=3;
    DequantizeLinear = dequantize, inputs: 2..=3;
    DynamicQuantizeLinear = quantize_dynamically;
}

/// An attribute that names a type, in which 0 means none.
fn optional_dtype(node: &Node, name: &str) -> Result<Option<DType>> {
    if node.attr_or(name, 0i64)? == 0 { Ok(None) } else { node.find_attr(name) }
}

pub(super) fn quantize(node: &mut Node) -> Result<Value> {
    let of_zero_point =
        node.optional_input(2).map(|zero_point| node.dtype(zero_point)).transpose()?;
    let dtype = optional_dtype(node, "output_dtype")?.or(of_zero_point).unwrap_or(DType::U8);
    let usual = match (node.dtype(node.input(0)?)?, node.dtype(node.input(1)?)?) {
        (x, scale) if x == scale && x.is_float() => x,
        (DType::I32, _) => DType::F64,
        _ => DType::F32,
    };
    let precision = optional_dtype(node, "precision")?.unwrap_or(usual);
    let saturates = node.attr_or("saturate", true)?;
    let granularity = Granularity::new(node)?;
    let has_one_scale = has_one_scale(node)?;
    node.apply(QuantizeLinear { granularity, has_one_scale, dtype, precision, saturates })
}

pub(super) fn dequantize(node: &mut Node) -> Result<Value> {
    let usual = Some(node.dtype(node.input(1)?)?).filter(|&dtype| dtype != DType::F8E8M0);
    let dtype = optional_dtype(node, "output_dtype")?.or(usual).unwrap_or(DType::F32);
    let granularity = Granularity::new(node)?;
    node.apply(DequantizeLinear { granularity, has_one_scale: has_one_scale(node)?, dtype })
}

/// The scales and zero points of inputs 1 and 2.
struct Encodings {
    sharing: Sharing,
    scales: Vec<f64>,
    zero_points: Option<Vec<f64>>,
}

impl Encodings {
    fn new(granularity: Granularity, inputs: Inputs) -> Result<Self> {
        let scale = inputs.tensor(1)?;
        let zero_points = inputs.optional(2)?;
        zero_points.map_or(Ok(()), |all| all.expect_len(scale.len())).context("the zero point")?;
        Ok(Self {
            sharing: granularity.sharing(inputs.tensor(0)?, scale)?,
            scales: floats(scale)?,
            zero_points: zero_points.map(floats).transpose()?,
        })
    }

    fn zero_point(&self, index: usize) -> f64 {
        self.zero_points.as_ref().map_or(0.0, |all| all[index])
    }

    /// Replaces each value with `formula(value, index of its scale)`.
    fn update(&self, values: &mut [f64], formula: &(dyn Fn(f64, usize) -> f64 + Sync)) {
        self.sharing.for_runs(values, |index, _, values| {
            values.iter_mut().for_each(|value| *value = formula(*value, index));
        });
    }
}

/// `x, scale[, zero point] → codes`.
#[derive(Debug)]
pub(super) struct QuantizeLinear {
    granularity: Granularity,
    has_one_scale: bool,
    pub(super) dtype: DType,
    /// The type that the quotient is rounded to.
    pub(super) precision: DType,
    saturates: bool,
}

/// How bytes of a type with these limits are rounded.
pub(super) fn rounding(limits: [f64; 2], zero_point: f64) -> Rounding {
    Rounding {
        zero_point: zero_point as i32,
        limits: limits.map(|limit| (limit - zero_point) as f32),
    }
}

/// With one scale, every order of the axes gives the same codes.
fn properties(has_one_scale: bool) -> Properties {
    Properties { elementwise: has_one_scale, ..Properties::default() }
}

fn has_one_scale(node: &Node) -> Result<bool> {
    Ok(node.fact(node.input(1)?).shape().is_some_and(|shape| shape.is_empty() || shape[..] == [1]))
}

/// Rounds values to those that a type has.
fn round_to(dtype: DType, values: Vec<f64>) -> Result<Vec<f64>> {
    let mut narrow = Tensor::zeros(dtype, &[values.len()])?;
    store_floats(&values, &mut narrow)?;
    floats(&narrow)
}

impl Routine for QuantizeLinear {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].retyped(self.dtype)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let mut encodings = Encodings::new(self.granularity, inputs)?;
        let y = resized(&mut outputs[0], self.dtype, x.shape())?;
        let limits = is_integer(self.dtype).then(|| integer_limits(self.dtype));
        if let (DType::F32, DType::F32, DType::U8 | DType::I8, Some(limits)) =
            (x.dtype(), self.precision, self.dtype, limits)
        {
            let x = x.data::<f32>()?;
            encodings.sharing.for_runs(bytes_mut(y)?, |index, run, y| {
                let scale = encodings.scales[index] as f32;
                integer::quantize(&x[run], scale, rounding(limits, encodings.zero_point(index)), y);
            });
            return Ok(());
        }
        encodings.scales = round_to(self.precision, encodings.scales)?;
        let mut steps = round_to(self.precision, floats(x)?)?;
        encodings.update(&mut steps, &|x, index| x / encodings.scales[index]);
        let mut codes = round_to(self.precision, steps)?;
        encodings.update(&mut codes, &|steps, index| match (limits, encodings.zero_point(index)) {
            (Some([least, greatest]), zero_point) => {
                (steps.round_ties_even() + zero_point).max(least).min(greatest)
            }
            (None, _) if encodings.zero_points.is_none() => steps,
            (None, zero_point) => steps + zero_point,
        });
        store_narrowed(&codes, Narrowing { saturate: self.saturates, ..Narrowing::default() }, y)
    }

    fn properties(&self) -> Properties {
        properties(self.has_one_scale)
    }
}

/// `codes, scale[, zero point] → y`.
#[derive(Debug)]
pub(super) struct DequantizeLinear {
    pub(super) granularity: Granularity,
    has_one_scale: bool,
    pub(super) dtype: DType,
}

fn dequantize_floats<T: Element + Copy + Into<i32>>(encodings: &Encodings, x: &[T], y: &mut [f32]) {
    encodings.sharing.for_runs(y, |index, run, y| {
        let scale = encodings.scales[index] as f32;
        let zero_point = encodings.zero_point(index) as i32;
        for (y, &x) in y.iter_mut().zip(&x[run]) {
            *y = x.into().wrapping_sub(zero_point) as f32 * scale;
        }
    });
}

impl Routine for DequantizeLinear {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].retyped(self.dtype)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let encodings = Encodings::new(self.granularity, inputs)?;
        let y = resized(&mut outputs[0], self.dtype, x.shape())?;
        match (x.dtype(), self.dtype) {
            (DType::U8, DType::F32) => {
                dequantize_floats::<u8>(&encodings, x.data()?, y.data_mut()?)
            }
            (DType::I8, DType::F32) => {
                dequantize_floats::<i8>(&encodings, x.data()?, y.data_mut()?)
            }
            (DType::I32, DType::F32) => {
                dequantize_floats::<i32>(&encodings, x.data()?, y.data_mut()?)
            }
            _ => {
                let mut values = floats(x)?;
                encodings.update(&mut values, &|code, index| {
                    (code - encodings.zero_point(index)) * encodings.scales[index]
                });
                store_floats(&values, y)?;
            }
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        properties(self.has_one_scale)
    }
}

fn quantize_dynamically(node: &mut Node) -> Result<[Value; 3]> {
    let x = node.input(0)?;
    let encoding = node.run_many(ChooseEncoding, &[x], 2);
    Ok([node.op("QuantizeLinear", &[x, encoding[0], encoding[1]])?, encoding[0], encoding[1]])
}

/// `x → scale, zero point`: those with which unsigned bytes cover zero and all of `x`.
#[derive(Debug)]
struct ChooseEncoding;

impl Routine for ChooseEncoding {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        [DType::F32, DType::U8].map(|dtype| Fact::new(dtype, Shape::new())).into()
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let [low, high] = integer::extremes(inputs.tensor(0)?.data()?);
        let scale = if high == low { 1.0 } else { (high - low) / 255.0 };
        outputs[0].tensor_mut().assign(&[], &[scale])?;
        outputs[1].tensor_mut().assign(&[], &[(-low / scale).round_ties_even() as u8])
    }
}
