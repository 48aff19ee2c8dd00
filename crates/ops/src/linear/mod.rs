//! Products of matrices, and comparisons of their rows.

#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use doppio_net::gradient::Role::{Input, OutputGrad};
use doppio_net::gradient::{Backward, calls};
use doppio_net::register_operator;
use doppio_signatures::linear::{BatchMatMul, FullyConnected, MatMul};
use doppio_signatures::normalization::ChannelAxis;

use crate::FunctionOp;

register_operator! {
    /// `x, w, b → y`: `x wᵀ + b`. `x` and `w` are flattened to matrices, and `w` has a row for
    /// each output.
    FC = FunctionOp::new, inputs: 3, outputs: 1, pure: true, args: FullyConnected::KEYS,
        gradient: calls([Input(0), Input(1), OutputGrad(0)], [1, 2, 0]);
    /// `x, w, b → y`: `x w + b`. Like `FC`, but `w` has a column for each output.
    FCTransposed = FunctionOp::new, inputs: 3, outputs: 1, pure: true, args: FullyConnected::KEYS,
        gradient: calls([Input(0), Input(1), OutputGrad(0)], [1, 2, 0]);
    /// `x, w, b → y`: `FC`, limited to `[min, max]`. A predictor makes it from `FC` and an activation.
    FusedFC = FunctionOp::new, inputs: 3, outputs: 1, pure: true,
        args: FullyConnected::KEYS, args: FullyConnected::LIMITS;
    /// `x, w, dy → dw, db[, dx]` of a fully connected layer.
    FCGradient | FCTransposedGradient = FunctionOp::new, inputs: 3, outputs: 2..=3, pure: true;

    /// `a, b[, like] → y`: the product of two arrays flattened to matrices, in the shape of `like`
    /// if that is given.
    MatMul = FunctionOp::new, inputs: 2..=3, outputs: 1, pure: true, args: MatMul::KEYS,
        gradient: product_gradient;
    /// `a, b → y`: the products of the matrices in the last two dimensions. A vector is a row on
    /// the left and a column on the right.
    BatchMatMul = FunctionOp::new, inputs: 2, outputs: 1, pure: true, args: BatchMatMul::KEYS,
        gradient: product_gradient;

    /// `x, scale, bias → y`: scales and shifts each column of `x`, flattened to a matrix.
    ElementwiseLinear = FunctionOp::new, inputs: 3, outputs: 1, pure: true, in_place: [(0, 0)],
        args: [ChannelAxis::AXIS],
        gradient: |backward| calls([OutputGrad(0), Input(0), Input(1)], [0, 1, 2])(backward.needs_value(0, &[1]));
    /// `dy, x, scale → dx, dscale, dbias` of `ElementwiseLinear`.
    ElementwiseLinearGradient = FunctionOp::new, inputs: 3, outputs: 3, pure: true;

    /// `a, b → y`: the dot product of each pair of rows.
    DotProduct = FunctionOp::new, inputs: 2, outputs: 1, pure: true, gradient: pair_gradient;
    /// `a, b → y`: the cosine of the angle between each pair of rows.
    CosineSimilarity = FunctionOp::new, inputs: 2, outputs: 1, pure: true, gradient: pair_gradient;
    /// `a, b → y`: the sum of `|a - b|` in each row.
    L1Distance = FunctionOp::new, inputs: 2, outputs: 1, pure: true, gradient: pair_gradient;
    /// `a, b → y`: half the sum of `(a - b)²` in each row.
    SquaredL2Distance = FunctionOp::new, inputs: 2, outputs: 1, pure: true, gradient: pair_gradient;
    /// `a, b, dy → da, db` of a comparison of rows.
    DotProductGradient | CosineSimilarityGradient | L1DistanceGradient | SquaredL2DistanceGradient =
        FunctionOp::new, inputs: 3, outputs: 2, pure: true;
}

fn pair_gradient(backward: &mut Backward) -> Result<()> {
    calls([Input(0), Input(1), OutputGrad(0)], [0, 1])(backward)
}

/// An operand of a backward product.
#[derive(Clone, Copy)]
struct Factor<'a> {
    name: &'a str,
    transposed: bool,
    /// Where `MatMul` flattens a forward input.
    axis: Option<i64>,
}

impl Factor<'_> {
    fn t(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }
}

/// `da = dy bᵀ` and `db = aᵀ dy`, each transposed if its operand is stored so.
fn product_gradient(backward: &mut Backward) -> Result<()> {
    const SIDES: [[&str; 2]; 2] = [["trans_a", "axis_a"], ["trans_b", "axis_b"]];
    let forward = backward.forward();
    let flattens = forward.r#type() == "MatMul";
    ensure!(
        forward.get_arg("broadcast")? != Some(true),
        "a product with `broadcast` has no gradient"
    );
    let operand = |index: usize| -> Result<Factor> {
        let [transposed, axis] = SIDES[index];
        let (transposed, axis) = (forward.get_arg(transposed)?, forward.get_arg(axis)?);
        let axis = flattens.then_some(axis.unwrap_or(1));
        Ok(Factor { name: &forward.input[index], transposed: transposed.unwrap_or(false), axis })
    };
    let (a, b) = (operand(0)?, operand(1)?);
    let dy = Factor { name: backward.output_grad(0)?, transposed: false, axis: None };
    for (index, (of, [left, right])) in [(a, [dy, b.t()]), (b, [a.t(), dy])].into_iter().enumerate()
    {
        let factors = if of.transposed { [right.t(), left.t()] } else { [left, right] };
        let inputs = &[factors[0].name, factors[1].name, of.name][..2 + usize::from(flattens)];
        let output = backward.input_grad(index);
        let op = backward.call_without_args(forward.r#type(), inputs, &[output]);
        for (factor, [transposed, _]) in factors.iter().zip(SIDES) {
            if factor.transposed {
                op.set_arg(transposed, 1);
            }
        }
        for (factor, [_, name]) in factors.iter().zip(SIDES) {
            if let Some(axis) = factor.axis {
                op.set_arg(name, axis);
            }
        }
    }
    Ok(())
}
