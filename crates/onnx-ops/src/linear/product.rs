//! Products of matrices.
//!
//! A right operand that is one matrix of a known size makes a fully connected layer, whose weights
//! the passes pack if they are constant.

use doppio_function_registry::{BufferArg, Signature};
use doppio_signatures::linear::{BatchMatMul, Product};

use crate::prelude::*;
use crate::support::buffers::resized;
use crate::support::in_place::in_place;
use crate::support::numbers::is_integer;
use crate::support::rearrange::permute;
use crate::support::ring::{Ring, with_ring};

register_operator! {
    MatMul = |node| product(node, [node.input(0)?, node.input(1)?], [false; 2]),
        inputs: 2, widens_halves: true;
    Gemm = gemm, inputs: 2..=3, since: 7, widens_halves: true;
    FusedMatMul = fused, domain: "com.microsoft", inputs: 2, widens_halves: true;
}

/// A layer with more columns gets no bias of zeros, since its size is only what a file claims.
const MAX_COLUMNS: usize = 1 << 22;

/// NumPy's `matmul`, after exchanging the last two axes of the operands that are `transposed`.
fn product(node: &mut Node, [a, b]: [Value; 2], transposed: [bool; 2]) -> Result<Value> {
    if node.dtype(a)? != DType::F32 {
        let [a, b] = [(a, transposed[0]), (b, transposed[1])]
            .map(|(x, transposed)| if transposed { transpose(node, x) } else { Ok(x) });
        return Ok(node.run(MatMul, &[a?, b?]));
    }
    if let Some(columns) = layer_columns(node, [a, b], transposed) {
        let bias = node.constant(Tensor::zeros(DType::F32, &[columns])?);
        return layer(node, [a, b, bias], transposed[1]);
    }
    let config = FuncConfig::new().with("broadcast", true)?;
    let config = config.with("trans_a", transposed[0])?.with("trans_b", transposed[1])?;
    let y = node.call("BatchMatMul", config, &[a, b])?;
    let may_be_vectors = [a, b].iter().all(|&x| node.rank(x).is_none_or(|rank| rank == 1));
    Ok(if may_be_vectors { node.run(ScalarOfVectors, &[y, a, b]) } else { y })
}

/// The columns of the result, if the product suits a fully connected layer.
fn layer_columns(node: &Node, [a, b]: [Value; 2], transposed: [bool; 2]) -> Option<usize> {
    let [rows, columns] = node.fact(b).shape()?[..] else { return None };
    let columns = if transposed[1] { rows } else { columns };
    let suits = node.fact(a).dtype == Some(DType::F32) && !transposed[0] && columns <= MAX_COLUMNS;
    suits.then_some(columns)
}

fn layer(node: &mut Node, inputs: [Value; 3], row_per_output: bool) -> Result<Value> {
    let function = if row_per_output { "FC" } else { "FCTransposed" };
    node.call(function, FuncConfig::new().with("axis", -1)?, &inputs)
}

/// Exchanges the last two axes, unless `x` is a vector.
fn transpose(node: &mut Node, x: Value) -> Result<Value> {
    match node.rank(x).unwrap_or(2) as i64 {
        ..2 => Ok(x),
        rank => permute(node, x, (0..rank - 2).chain([rank - 1, rank - 2])),
    }
}

fn scaled(node: &mut Node, x: Value, factor: f32) -> Result<Value> {
    if factor == 1.0 {
        return Ok(x);
    }
    let factor = node.number(factor.into(), x)?;
    node.op("Mul", &[x, factor])
}

/// `alpha a b + beta c`.
fn gemm(node: &mut Node) -> Result<Value> {
    let operands @ [a, b] = [node.input(0)?, node.input(1)?];
    let transposed = [node.attr_or("transA", false)?, node.attr_or("transB", false)?];
    let alpha = node.attr_or("alpha", 1.0f32)?;
    let beta = node.attr_or("beta", 1.0f32)?;
    let c = node.optional_input(2).filter(|_| beta != 0.0);
    if let Some((c, columns)) = c.zip(layer_columns(node, operands, transposed)) {
        let is_row = |shape: Shape| shape[..] == [columns] || shape[..] == [1, columns];
        if alpha == 1.0 && node.fact(c).shape().is_some_and(is_row) {
            let bias = scaled(node, c, beta)?;
            return layer(node, [a, b, bias], transposed[1]);
        }
    }
    // Integers take fractional factors as floats, and only the sum is rounded.
    let dtype = node.dtype(a)?;
    let has_fractions = alpha.fract() != 0.0 || beta.fract() != 0.0;
    let working = if is_integer(dtype) && has_fractions { DType::F64 } else { dtype };
    let y = product(node, operands, transposed)?;
    let y = node.cast(y, working)?;
    let mut y = scaled(node, y, alpha)?;
    if let Some(c) = c {
        let c = node.cast(c, working)?;
        let c = scaled(node, c, beta)?;
        y = node.op("Add", &[y, c])?;
    }
    node.cast(y, dtype)
}

/// `alpha a b`. With `transBatch`, an operand's rows are its first axis.
fn fused(node: &mut Node) -> Result<Value> {
    let mut operands = [node.input(0)?, node.input(1)?];
    for (operand, name) in operands.iter_mut().zip(["transBatchA", "transBatchB"]) {
        if node.attr_or(name, false)? {
            let rank = node.rank(*operand).filter(|&rank| rank >= 3);
            let rank = rank.with_context(|| format!("`{name}` needs a fixed rank of 3 or more"))?;
            let last = rank as i64 - 1;
            *operand = permute(node, *operand, (1..last).chain([0, last]))?;
        }
    }
    let transposed = [node.attr_or("transA", false)?, node.attr_or("transB", false)?];
    let y = product(node, operands, transposed)?;
    scaled(node, y, node.attr_or("alpha", 1.0)?)
}

/// `y, a, b → y`: drops the one axis that the function gives the product of two vectors.
#[derive(Debug)]
struct ScalarOfVectors;

impl Routine for ScalarOfVectors {
    fn access(&self, input: usize) -> Access {
        if input == 0 { Access::Moves } else { Access::Measures }
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![match [inputs[1].rank(), inputs[2].rank()] {
            [Some(1), Some(1)] => Fact::new(DType::F32, Shape::new()),
            _ => Fact::of_type(DType::F32),
        }]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        if inputs.tensor(1)?.rank() == 1 && inputs.tensor(2)?.rank() == 1 {
            outputs[0].tensor_mut().reshape(&[])?;
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        in_place()
    }
}

/// `a, b → y`: NumPy's `matmul`, for the types that have no kernel.
#[derive(Debug)]
struct MatMul;

impl Routine for MatMul {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let fact = match [inputs[0].rank(), inputs[1].rank()] {
            [Some(1), Some(1)] => Fact::new(None, Shape::new()),
            _ => BatchMatMul::NUMPY.fact(inputs).unwrap_or_default(),
        };
        vec![fact.retyped(inputs[0].dtype)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let a = inputs.tensor(0)?;
        let b = inputs.tensor(1)?;
        b.expect_dtype(&[a.dtype()]).context("input 1")?;
        let batches = BatchMatMul::NUMPY.batches(&[a, b].map(BufferArg::from))?;
        let product @ Product { rows, depth, columns, .. } = batches.product;
        let mut shape = batches.shape.clone();
        shape.extend((a.rank() > 1).then_some(rows));
        shape.extend((b.rank() > 1).then_some(columns));
        let y = resized(&mut outputs[0], a.dtype(), &shape)?;
        if y.is_empty() {
            return Ok(());
        }
        with_ring!(a.dtype(), T => {
            let [a, b] = [T::read(a)?, T::read(b)?];
            let mut results = T::zeros(&shape)?;
            for (index, c) in results.chunks_exact_mut(rows * columns).enumerate() {
                let [left, right] = batches.operands(index);
                T::multiply(product, &a[left * rows * depth..], &b[right * depth * columns..], c);
            }
            T::store(&results, y)
        })
    }
}
