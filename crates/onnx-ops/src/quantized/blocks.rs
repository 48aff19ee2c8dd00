//! ONNX Runtime's weights of 2, 4 or 8 bits, which have a scale for each block.

use doppio_kernels::block_quantized::BlockMatrix;
use doppio_tensor::element_count;

use super::bits::unpack_all;
use crate::prelude::*;
use crate::support::rearrange::reshape;
use crate::support::sizes::{replaced, with_size};

register_operator! {
    MatMulNBits = mat_mul, domain: "com.microsoft", inputs: 3..=6, widens_halves: true;
    GatherBlockQuantized = gather, domain: "com.microsoft", inputs: 3..=4;
}

fn bits_and_block_len(node: &Node) -> Result<[usize; 2]> {
    /// Far more than any model has. A block takes memory even if K is less.
    const MAX_BLOCK_LEN: usize = 1 << 16;
    let bits = node.attr_or("bits", 4)?;
    ensure!(matches!(bits, 2 | 4 | 8), "attribute `bits`: expected 2, 4 or 8, found {bits}");
    let block_len: usize = node.attr_or("block_size", 128)?;
    ensure!(
        block_len.is_power_of_two() && (16..=MAX_BLOCK_LEN).contains(&block_len),
        "attribute `block_size`: expected a power of two from 16 to {MAX_BLOCK_LEN}, found {block_len}"
    );
    Ok([bits, block_len])
}

/// `accuracy_level` only allows less than `float32`, which this always computes in.
fn mat_mul(node: &mut Node) -> Result<Value> {
    let [bits, block_len] = bits_and_block_len(node)?;
    let has_zero_points = node.optional_input(3).is_some();
    let matrix =
        BlockMatrix { k: node.attr("K")?, n: node.attr("N")?, bits, block_len, has_zero_points };
    ensure!(node.optional_input(4).is_none(), "the input `g_idx` is not supported");
    ensure!(
        !node.attr_or("weight_prepacked", false)?,
        "weights that are packed for a GPU are not supported"
    );
    let mut inputs = vec![node.input(1)?, node.input(2)?];
    if let Some(mut zero_points) = node.optional_input(3) {
        if node.dtype(zero_points)? == DType::U8 {
            let rows = reshape(node, zero_points, &[matrix.n as i64, -1])?;
            let blocks = node.constant(Tensor::scalar(matrix.blocks() as i64));
            zero_points =
                node.op_with("Unpack", &[rows, blocks], &[("bits", (bits as i64).into())])?;
        }
        inputs.push(node.cast(zero_points, DType::F32)?);
    }
    let packed = node.run(PackBlocks(matrix), &inputs);
    let y = node.run(MatMulNBits(matrix), &[node.input(0)?, packed]);
    node.optional_input(5).map_or(Ok(y), |bias| node.op("Add", &[y, bias]))
}

/// `codes, scales[, zero points] → packed`. The last two have a float for each block.
#[derive(Debug)]
struct PackBlocks(BlockMatrix);

impl Routine for PackBlocks {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::of_type(DType::I32)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let matrix = self.0;
        let blocks = element_count(&[matrix.n, matrix.blocks()])?;
        let sized = |index: usize, len: usize| {
            let input = inputs.tensor(index)?;
            input.expect_len(len).map(|()| input).with_context(|| format!("input {}", index + 1))
        };
        let codes = sized(0, blocks.saturating_mul(matrix.block_len * matrix.bits / 8))?.data()?;
        let scales = sized(1, blocks)?.data()?;
        let zero_points = if matrix.has_zero_points { sized(2, blocks)?.data()? } else { &[] };
        matrix.pack(
            codes,
            scales,
            zero_points,
            outputs[0].tensor_mut().resized(&[matrix.packed_len()])?,
        );
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { packs: true, ..Properties::default() }
    }
}

/// `a, packed → y`.
#[derive(Debug)]
struct MatMulNBits(BlockMatrix);

impl Routine for MatMulNBits {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![with_size(inputs[0], -1, |_| self.0.n.into())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let BlockMatrix { k, n, .. } = self.0;
        let a = inputs.tensor(0)?;
        ensure!(a.shape().last() == Some(&k), "expected rows of {k} elements, found {a}");
        let y = outputs[0].tensor_mut().resized(&replaced(a.shape(), a.rank() - 1, n))?;
        self.0.multiply(a.data()?, inputs.tensor(1)?.data()?, y);
        Ok(())
    }
}

/// `codes, indices, scales[, zero points] → y`: picks slices, and decodes only those.
fn gather(node: &mut Node) -> Result<Value> {
    let [bits, block_len] = bits_and_block_len(node)?;
    let table = node.input(0)?;
    let indices = node.input(1)?;
    let rank = node.rank(table).context("the rank of the table is unknown")?;
    let gather_axis = resolve_axis(node.attr_or("gather_axis", 0)?, rank)?;
    let block_axis = resolve_axis(node.attr_or("quantize_axis", 1)?, rank)?;
    ensure!(gather_axis != block_axis, "blocks along the axis that is gathered are not supported");
    // Counted from the side on which the indices add no axes.
    let axis = block_axis as i64 - if block_axis > gather_axis { rank as i64 } else { 0 };

    let is_packed = node.dtype(table)? == DType::U8;
    let pick = |node: &mut Node, all: Value| {
        let picked =
            node.op_with("Gather", &[all, indices], &[("axis", (gather_axis as i64).into())])?;
        anyhow::Ok(if node.dtype(all)? == DType::U8 {
            unpack_all(node, picked, bits)
        } else {
            picked
        })
    };
    let codes = pick(node, table)?;
    let scales = pick(node, node.input(2)?)?;
    let sizes = node.op("Shape", &[scales])?;
    let zero_points = match node.optional_input(3) {
        Some(all) => {
            // Each row of zero points fills whole bytes, so it may have spare ones.
            let picked = pick(node, all)?;
            let starts = node.op("Sub", &[sizes, sizes])?;
            Some(node.op("Slice", &[picked, starts, sizes])?)
        }
        None if is_packed => {
            let middle = Tensor::scalar(1u8 << (bits - 1));
            Some(node.op_with("ConstantOfShape", &[sizes], &[("value", middle.into())])?)
        }
        None => None,
    };
    let attributes = [("axis", axis.into()), ("block_size", (block_len as i64).into())];
    Ok(node.op_many(
        "DequantizeLinear",
        &[Some(codes), Some(scales), zero_points],
        &attributes,
        1,
    )?[0])
}
