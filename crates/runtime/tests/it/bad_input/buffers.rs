//! The calls of a function that no operator makes: adding to its outputs, and on sparse matrices.

use anyhow::Result;
use doppio::function::{BoundFunction, BufferArg, BufferMut, Mode, SparseFormat, SparsePattern};
use doppio::ops::config_from_args;
use doppio::prelude::*;

/// Repeats a successful run of the `Function` operator `op` in each of those ways. Any may fail.
pub(super) fn repeat(op: &OperatorDef, function: &str, workspace: &Workspace) -> Result<()> {
    let fetch = |names: &[String]| {
        names.iter().map(|name| workspace.fetch(name)).collect::<Result<Vec<_>>>()
    };
    let (inputs, mut outputs) = (fetch(&op.input)?, fetch(&op.output)?);
    let mut function = BoundFunction::new(function, Device::Cpu, &config_from_args(op)?)?;
    let mut add = |inputs: &[BufferArg]| {
        let outputs = outputs.iter_mut().map(|output| BufferMut::from(output).with_mode(Mode::Add));
        _ = function.calc(inputs, &mut Vec::from_iter(outputs));
    };
    let dense = Vec::from_iter(inputs.iter().map(BufferArg::from));
    add(&dense);
    for (index, input) in inputs.iter().enumerate() {
        let &[rows, columns] = input.shape() else { continue };
        for (format, lines) in [(SparseFormat::Csr, rows), (SparseFormat::Csc, columns)] {
            let diagonal = rows.min(columns);
            let starts = Vec::from_iter((0..=lines).map(|line| line.min(diagonal) as i32));
            let indices = Vec::from_iter(0..diagonal as i32);
            let pattern = SparsePattern::new(format, [rows, columns], &starts, &indices)?;
            let mut mixed = Vec::from_iter(inputs.iter().map(BufferArg::from));
            mixed[index] = BufferArg::sparse(&pattern, None)?;
            add(&mixed);
        }
    }
    Ok(())
}
