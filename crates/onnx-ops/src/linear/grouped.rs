//! The products of a mixture of experts: each row is multiplied by the matrices that it selects.
//!
//! The rows that select one matrix are gathered, so that each matrix is read once.

use doppio_signatures::linear::Product;

use crate::prelude::*;
use crate::support::buffers::{collect, resized};
use crate::support::ring::{Ring, with_ring};
use crate::support::sizes::size_at;

register_operator! {
    GroupedMatMul = |node| node.apply(GroupedMatMul { transposed: node.attr_or("transB", false)? }),
        inputs: 3..=4, widens_halves: true;
}

/// `x, weights, selections, bias? → y`.
#[derive(Debug)]
struct GroupedMatMul {
    transposed: bool,
}

impl GroupedMatMul {
    fn multiply<T: Ring>(&self, inputs: Inputs, output: &mut Blob) -> Result<()> {
        let x = inputs.tensor(0)?;
        let weights = inputs.tensor(1)?;
        let bias = inputs.optional(3)?;
        let [rows, depth] = x.dims().context("input 0")?;
        let [groups, first, second] = weights.dims().context("input 1")?;
        let [weight_depth, columns] =
            if self.transposed { [second, first] } else { [first, second] };
        ensure!(weight_depth == depth, "cannot multiply {x} by the matrices of {weights}");
        let [selecting, per_row] = inputs.tensor(2)?.dims().context("input 2")?;
        ensure!(selecting == rows, "input 2: expected {rows} rows, found {selecting}");
        bias.map_or(Ok(()), |bias| bias.expect_shape(&[groups, columns])).context("input 3")?;

        // Each selection, as its matrix and its row of the result.
        let mut selections =
            collect(inputs.integers(2)?.enumerate().map(|(at, group)| (group, at)))?;
        selections.sort_unstable();
        let y = resized(output, x.dtype(), &[rows, per_row, columns])?;
        if y.is_empty() {
            return Ok(());
        }
        let x = T::read(x)?;
        let weights = T::read(weights)?;
        let bias = bias.map(T::read).transpose()?;
        let mut results = T::zeros(y.shape())?;
        for members in selections.chunk_by(|a, b| a.0 == b.0) {
            let index = members[0].0;
            let group = usize::try_from(index).ok().filter(|&group| group < groups);
            let group =
                group.with_context(|| format!("there is no group {index} among {groups}"))?;
            let mut gathered = T::zeros(&[members.len(), depth])?;
            for (row, &(_, at)) in gathered.chunks_exact_mut(depth.max(1)).zip(members) {
                row.copy_from_slice(&x[at / per_row * depth..][..depth]);
            }
            let transposed = [false, self.transposed];
            let product = Product { rows: members.len(), depth, columns, transposed };
            let mut products = T::zeros(&[members.len(), columns])?;
            T::multiply(product, &gathered, &weights[group * depth * columns..], &mut products);
            for (row, &(_, at)) in products.chunks_exact_mut(columns).zip(members) {
                let shifts = bias.iter().flat_map(|bias| &bias[group * columns..]);
                row.iter_mut().zip(shifts).for_each(|(y, &shift)| *y = y.plus(shift));
                results[at * columns..][..columns].copy_from_slice(row);
            }
        }
        T::store(&results, y)
    }
}

impl Routine for GroupedMatMul {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let columns = size_at(inputs[1], 3, if self.transposed { 1 } else { 2 });
        vec![Fact::new(
            inputs[0].dtype,
            [size_at(inputs[0], 2, 0), size_at(inputs[2], 2, 1), columns],
        )]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        with_ring!(inputs.tensor(0)?.dtype(), T => self.multiply::<T>(inputs, &mut outputs[0]))
    }
}
