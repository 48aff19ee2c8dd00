//! Averaging a sparse gradient, by gathering every rank's rows.

use anyhow::{Context, Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::{ControlOperator, OpContext, RunContext, register_operator};
use doppio_tensor::{DType, Tensor, element_count};

use super::operands::{Named, deliver, weight_of};
use crate::claim::Claim;
use crate::link::{Link, bytes, bytes_mut, scale};
use crate::world::{Exchange, Loan};

const ACTION: &str = "gather a sparse gradient";

#[derive(Default)]
struct Rows {
    claim: Claim,
    weight: usize,
    /// The indices and the values.
    own: [Tensor; 2],
    all: [Tensor; 2],
    shape: Vec<usize>,
}

impl Exchange for Rows {
    fn run(&mut self, link: &mut Link) -> Result<()> {
        let Self { claim, weight, own: [indices, values], all, shape } = self;
        let total = link.agree(claim, *weight)?;
        scale(values.data_mut()?, *weight as f32 / total.max(1) as f32);
        // Even a row of zeros would move its momentum.
        let count = if *weight == 0 { 0 } else { indices.len() };
        let rows = link.agree(claim, count)?;
        for (own, all) in [&*indices, &*values].into_iter().zip(all) {
            let row = &own.shape()[indices.rank()..];
            let row_bytes = element_count(row)? * own.dtype().size();
            shape.clear();
            shape.push(rows);
            shape.extend_from_slice(row);
            all.resize(own.dtype(), shape)?;
            link.gather(&bytes(own)?[..count * row_bytes], bytes_mut(all)?, row_bytes)?;
        }
        Ok(())
    }
}

struct AverageSparse {
    inputs: [Named; 4],
    outputs: [BlobHandle; 2],
    loan: Loan<Rows>,
}

impl AverageSparse {
    fn new(cx: &OpContext) -> Result<Self> {
        Ok(Self {
            inputs: [0, 1, 2, 3].map(|index| Named::input(cx, index)),
            outputs: [0, 1].map(|index| cx.outputs()[index].clone()),
            loan: Loan::default(),
        })
    }
}

impl ControlOperator for AverageSparse {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let [world, weight, indices, values] = &self.inputs;
        let mut guard = self.loan.get()?;
        let Rows { claim, weight: share, own: [own_indices, own_values], .. } = &mut *guard;
        *share = weight.read(weight_of)?;
        let devices = [indices.copy_to(own_indices)?, values.copy_to(own_values)?];
        own_values.dtype().check_one_of(&[DType::F32]).with_context(|| values.label())?;
        ensure!(
            own_values.shape().starts_with(own_indices.shape()),
            "blob `{}` is {own_values}, which has no row for each index of {own_indices}",
            values.name
        );
        claim.start(ACTION, None).add(&indices.name, own_indices.dtype(), &[]);
        claim.add(&values.name, DType::F32, &own_values.shape()[own_indices.rank()..]);
        drop(guard);

        let mut rows = world.world()?.run(&self.loan, cx.wait(), ACTION)?;
        for ((all, output), device) in rows.all.iter_mut().zip(&self.outputs).zip(devices) {
            deliver(all, output, device)?;
        }
        Ok(())
    }
}

register_operator! {
    /// `world, weight, indices, values → indices, values`: the weighted mean of a sparse gradient.
    ///
    /// It has the rows of every rank, in the order of the ranks. They may have different numbers.
    MPIAverageSparse = AverageSparse::new, inputs: 4, outputs: 2, ordered: true;
}
