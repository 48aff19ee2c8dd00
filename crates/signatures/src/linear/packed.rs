//! Products with a right operand that is packed ahead of time, and with what follows them fused in.

use anyhow::Result;
use doppio_function_registry::__private::Properties;
use doppio_function_registry::{BufferArg, FuncConfig, OutputSpecs, Signature, register_signature};
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::{DType, Shape, element_count, resolve_axis};

use super::{FullyConnected, product_flops};
use crate::elementwise::{Broadcast, Layout};
use crate::floats::{as_matrix, expect_floats};

/// The widest vector that any back end pads a matrix's columns, or a filter's outputs, to.
pub(crate) const MAX_LANES: usize = 16;

register_signature! {
    /// `w → packed, size`: prepares the right operand of `PackedMatMul`. `packed` suits only the
    /// processor that made it. `size` has no rows, and as many columns as the operand.
    PackMatrix = PackMatrix::new, outputs: 2, internal: true, keys: [
        ("axis", "The first dimension of `w` that counts as columns. Default: 1."),
        ("transposed", "Whether `w` is stored as its transpose. Default: no."),
        ("bfloat16", "Whether to keep only the upper 16 bits of each element. Default: no."),
    ];
    /// `x, packed, size[, bias[, residual]] → y`: `x w + bias + residual`, limited to `[min, max]`.
    /// The residual broadcasts.
    PackedMatMul = PackedMatMul::new, inputs: 3..=5, internal: true, keys: FullyConnected::LIMITS,
        keys: [
            FullyConnected::KEYS[0],
            ("flatten", "Whether the dimensions before `axis` become one. Default: no."),
        ];
}

/// How a product reads its right operand, and where it flattens its left one.
#[derive(Clone, Copy, Debug)]
pub struct WeightForm {
    pub x_axis: i64,
    pub axis: i64,
    pub transposed: bool,
}

impl WeightForm {
    /// The rows and columns, K and N, of a right operand of this shape.
    pub fn size(self, shape: &[usize]) -> Result<[usize; 2]> {
        let (before, after) = shape.split_at(resolve_axis(self.axis, shape.len())?);
        let [rows, columns] = [element_count(before)?, element_count(after)?];
        Ok(if self.transposed { [columns, rows] } else { [rows, columns] })
    }

    /// The product's result, if the rows of `x` are `flattened` into one dimension or not.
    pub(super) fn result(self, x: &Fact, columns: Dim, flattened: bool) -> Option<Fact> {
        let rows = x.before_axis(self.x_axis);
        let rows = match flattened {
            true => vec![rows.map_or(Dim::UNKNOWN, |rows| Dim::product(&rows))],
            false => rows?,
        };
        Some(Fact::new(DType::F32, rows.into_iter().chain([columns])))
    }

    /// The columns of a right operand.
    pub(super) fn columns(self, w: &Fact) -> Dim {
        let size = w.shape().and_then(|shape| self.size(&shape).ok());
        size.map_or(Dim::UNKNOWN, |[_, columns]| columns.into())
    }
}

pub struct PackMatrix {
    pub form: WeightForm,
    dtype: DType,
}

impl PackMatrix {
    fn new(config: &FuncConfig) -> Result<Self> {
        let axis = config.get_or("axis", 1)?;
        let form = WeightForm { x_axis: 1, axis, transposed: config.get_or("transposed", false)? };
        let dtype = if config.get_or("bfloat16", false)? { DType::BF16 } else { DType::F32 };
        Ok(Self { form, dtype })
    }
}

impl Signature for PackMatrix {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let [depth, columns] =
            self.form.size(inputs[0].shape()).map_err(|cause| inputs[0].error(cause))?;
        outputs.set(0, self.dtype, &[depth, columns.next_multiple_of(MAX_LANES)]);
        outputs.set(1, DType::F32, &[0, columns]);
        Ok(())
    }

    fn flops(&self, _: &[BufferArg], _: &OutputSpecs) -> u64 {
        0
    }

    fn properties(&self) -> Properties {
        Properties { packs: true, ..Properties::default() }
    }
}

pub struct PackedMatMul {
    pub min: f32,
    pub max: f32,
    axis: i64,
    flatten: bool,
}

impl PackedMatMul {
    fn new(config: &FuncConfig) -> Result<Self> {
        Ok(Self {
            min: config.get_or("min", f32::NEG_INFINITY)?,
            max: config.get_or("max", f32::INFINITY)?,
            axis: config.get_or("axis", 1)?,
            flatten: config.get_or("flatten", false)?,
        })
    }

    /// M, K and N: the rows of `x`, its columns, and those of the result.
    pub fn sizes(&self, inputs: &[BufferArg]) -> Result<[usize; 3]> {
        let [rows, depth] = as_matrix(&inputs[0], self.axis)?;
        let [packed_depth, _] = inputs[1].dims()?;
        let [_, columns] = inputs[2].dims()?;
        if depth != packed_depth {
            return Err(
                inputs[0].mismatch(format_args!("{packed_depth} columns, as the weights need"))
            );
        }
        inputs[1].expect_shape(&[depth, columns.next_multiple_of(MAX_LANES)])?;
        Ok([rows, depth, columns])
    }

    fn product_shape(&self, inputs: &[BufferArg]) -> Result<Shape> {
        let [rows, _, columns] = self.sizes(inputs)?;
        let x = &inputs[0];
        let leading = if self.flatten { &[rows] } else { &x.shape()[..x.axis(self.axis)?] };
        let mut shape = Shape::from_slice(leading);
        shape.push(columns);
        Ok(shape)
    }

    /// How the product and the residual pair up, if there is one and their shapes differ.
    pub fn broadcasting(&self, inputs: &[BufferArg]) -> Result<Option<Layout>> {
        let Some(residual) = inputs.get(4) else { return Ok(None) };
        let shape = self.product_shape(inputs)?;
        let layout =
            || Broadcast::NumPy.layout(&*BufferArg::shape_only(DType::F32, &shape)?, residual);
        (residual.shape() != &shape[..]).then(layout).transpose()
    }
}

impl Signature for PackedMatMul {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(&inputs[..1])?;
        inputs[1].expect_dtype(&[DType::F32, DType::BF16])?;
        expect_floats(&inputs[2..])?;
        let shape = self.product_shape(inputs)?;
        inputs.get(3).map_or(Ok(()), |bias| bias.expect_len(shape[shape.len() - 1]))?;
        if let Some(layout) = self.broadcasting(inputs)? {
            outputs.set(0, DType::F32, &layout.shape);
            return Ok(());
        }
        outputs.set(0, DType::F32, &shape);
        if !self.flatten && shape.len() > 1 {
            outputs.keep_sequences(0, 0);
        }
        Ok(())
    }

    fn flops(&self, inputs: &[BufferArg], _: &OutputSpecs) -> u64 {
        product_flops(&self.sizes(inputs).unwrap_or_default())
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let form = WeightForm { x_axis: self.axis, axis: 1, transposed: false };
        let product = form.result(inputs[0], inputs[2].at_rank(2)?.pop()?, self.flatten)?;
        let Some(residual) = inputs.get(4) else { return Some(product) };
        Some(Broadcast::NumPy.fact(&product, residual).unwrap_or_default().retyped(DType::F32))
    }
}
