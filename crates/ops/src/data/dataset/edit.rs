//! Checking, growing and trimming a dataset.

use anyhow::{Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::Tensor;

use super::FIELDS;
use super::tree::Tree;
use crate::control::Mutex;
use crate::data::positive_arg;
use crate::rows;

register_operator! {
    /// `fields... →`: fails unless the lengths account for every row of every field.
    CheckDatasetConsistency = check, inputs: 1.., outputs: 0, gradient: none, args: FIELDS;
    /// `a, b → a`: adds the rows of `b`. While `a` has no rows, it takes any type and shape.
    Append = |_| Ok(append), inputs: 2, outputs: 1, in_place: [(0, 0)], gradient: none;
    /// `mutex, fields..., added... → fields...`: `Append` for several fields, as one step.
    AtomicAppend = |_| Ok(append_all), inputs: 3.., outputs: 1..,
        in_place_if: |input, output| input == output + 1, gradient: none;
    /// `fields... → fields...`: drops the last records, in place.
    TrimDataset = trim, inputs: 1.., outputs: 1.., must_be_in_place: |input, output| input == output,
        resizes_in_place: true, gradient: none, args: FIELDS,
        args: [("multiple_of", "What must divide the number of records that stay. Default: 1.")];
}

fn check(cx: &OpContext) -> Result<impl Operator + use<>> {
    let tree = Tree::of(cx)?;
    Ok(move |io: &mut Io| tree.inputs(io, 0)?.check_consistent())
}

fn append(io: &mut Io) -> Result<()> {
    let added = io.input(1)?;
    rows::append(io.update(0, 0)?, &added).map_err(|error| added.error(error))
}

fn append_all(io: &mut Io) -> Result<()> {
    let fields = io.output_count();
    let found = io.input_count();
    ensure!(found == 1 + 2 * fields, "expected {} inputs, found {found}", 1 + 2 * fields);
    io.input_value::<Mutex>(0)?;
    for field in 0..fields {
        let added = io.input(1 + fields + field)?;
        rows::check_alike(io.peek(1 + field)?.tensor(), &added)
            .map_err(|error| added.error(error))?;
    }
    for field in 0..fields {
        let added = io.input(1 + fields + field)?;
        rows::append(io.update(1 + field, field)?, &added)?;
    }
    Ok(())
}

fn trim(cx: &OpContext) -> Result<impl Operator + use<>> {
    let tree = Tree::of(cx)?;
    tree.check_count(cx.outputs().len(), "an output")?;
    let multiple = positive_arg(cx, "multiple_of", Some(1))?;
    Ok(move |io: &mut Io| {
        let dataset = tree.dataset((0..io.input_count()).map(|index| io.peek(index)))?;
        let dropped = dataset.len() % multiple;
        if dropped == 0 {
            return Ok(());
        }
        let end = dataset.advance(&tree.start(), dataset.len() - dropped)?;
        drop(dataset);
        for (field, output) in io.all_outputs().enumerate() {
            let mut kept = Tensor::default();
            rows::gather(&mut kept, output, Some(0..end[tree.domain_of(field)]))?;
            *output = kept;
        }
        Ok(())
    })
}
