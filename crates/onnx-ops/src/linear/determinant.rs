//! Determinants, by Gaussian elimination with partial pivoting.

use crate::prelude::*;
use crate::support::buffers::{collect, resized};
use crate::support::numbers::{floats, store_floats};
use crate::support::sizes::shaped;

register_operator! {
    Det = |node| node.apply(Det), widens_halves: true;
}

#[derive(Debug)]
struct Det;

impl Routine for Det {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![shaped(inputs[0].dtype, inputs[0].before_axis(-2))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let (stack, order) = match *x.shape() {
            [ref stack @ .., rows, columns] if rows == columns => (stack, rows),
            _ => bail!("expected square matrices, found {x}"),
        };
        let y = resized(&mut outputs[0], x.dtype(), stack)?;
        let mut matrices = floats(x)?;
        let of_matrix =
            |index| determinant(&mut matrices[index * order * order..][..order * order], order);
        store_floats(&collect((0..y.len()).map(of_matrix))?, y)
    }
}

fn determinant(matrix: &mut [f64], order: usize) -> f64 {
    let mut product = 1.0;
    for step in 0..order {
        cancellation_point((order - step).pow(2));
        let magnitude = |row: &usize| matrix[row * order + step].abs();
        let best = (step..order).max_by(|a, b| magnitude(a).total_cmp(&magnitude(b)));
        if let Some(best) = best.filter(|&best| best != step) {
            (step..order).for_each(|at| matrix.swap(step * order + at, best * order + at));
            product = -product;
        }
        let (pivot_row, below) = matrix[step * order..].split_at_mut(order);
        let pivot = pivot_row[step];
        product *= pivot;
        if pivot == 0.0 {
            break;
        }
        for row in below.chunks_exact_mut(order) {
            let factor = row[step] / pivot;
            row.iter_mut().zip(&*pivot_row).skip(step).for_each(|(x, above)| *x -= factor * above);
        }
    }
    product
}
