//! Products of matrices, and comparisons of their rows.

#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use doppio_net::gradient::Role::{Input, OutputGrad};
use doppio_net::gradient::{Backward, calls};

use crate::register_function_operator;

register_function_operator! {
    FC | FCTransposed, gradient: calls([Input(0), Input(1), OutputGrad(0)], [1, 2, 0]);
    FCGradient | FCTransposedGradient;
    FusedFC | PackMatrix | PackedMatMul | Attention;

    MatMul | BatchMatMul, gradient: product_gradient;

    ElementwiseLinear, gradient: |backward| {
        calls([OutputGrad(0), Input(0), Input(1)], [0, 1, 2])(backward.needs_value(0, &[1]))
    };
    ElementwiseLinearGradient;

    DotProduct | CosineSimilarity | L1Distance | SquaredL2Distance,
        gradient: calls([Input(0), Input(1), OutputGrad(0)], [0, 1]);
    DotProductGradient | CosineSimilarityGradient | L1DistanceGradient | SquaredL2DistanceGradient;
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
        let transposed = forward.get_arg(transposed)?;
        let axis = forward.get_arg(axis)?;
        let axis = flattens.then_some(axis.unwrap_or(1));
        Ok(Factor { name: &forward.input[index], transposed: transposed.unwrap_or(false), axis })
    };
    let a = operand(0)?;
    let b = operand(1)?;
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
