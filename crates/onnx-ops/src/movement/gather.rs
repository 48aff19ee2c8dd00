//! Picking single elements, or slices by tuples of indices.

use super::indices::Indexing;
use crate::prelude::*;
use crate::support::buffers::resized;
use crate::support::moving::gather;

register_operator! {
    GatherElements = |node| node.apply(Pick(Indexing::Elements { axis: node.attr_or("axis", 0)? })),
        inputs: 2;
    GatherND = |node| node.apply(Pick(Indexing::Tuples { batch_axes: node.attr_or("batch_dims", 0)? })),
        inputs: 2;
}

/// `x, indices → y`.
#[derive(Debug)]
struct Pick(Indexing);

impl Routine for Pick {
    fn name(&self) -> &'static str {
        match self.0 {
            Indexing::Elements { .. } => "GatherElements",
            Indexing::Tuples { .. } => "GatherND",
        }
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![self.0.fact(inputs[0], inputs[1]).unwrap_or(Fact::of_type(inputs[0].dtype))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let parts = self.0.parts(x, inputs)?;
        gather(x, &parts.offsets, parts.run, resized(&mut outputs[0], x.dtype(), &parts.shape)?)
    }
}
