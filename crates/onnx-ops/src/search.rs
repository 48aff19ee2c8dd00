//! Operators that look for elements, so that their outputs' shapes depend on values.

use crate::prelude::*;

register_operator! {
    NonZero = non_zero;
}

fn non_zero(node: &mut Node) -> Result<Value> {
    let flags = node.cast(node.input(0)?, DType::Bool)?;
    Ok(node.run(NonZero, &[flags]))
}

/// `flags → indices`: a row for each axis, and a column for each flag that is set.
#[derive(Debug)]
struct NonZero;

impl Routine for NonZero {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let rows = inputs[0].rank().map_or(Dim::UNKNOWN, Dim::from);
        vec![Fact::new(DType::I64, [rows, Dim::UNKNOWN])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let flags = x.data::<bool>()?;
        let found = (0..flags.len()).filter(|&position| flags[position]);
        let count = found.clone().count();
        let indices = outputs[0].tensor_mut().resized::<i64>(&[x.rank(), count])?;
        for (column, mut position) in found.enumerate() {
            cancellation_point(ELEMENT_WORK);
            for (axis, size) in x.shape().iter().enumerate().rev() {
                indices[axis * count + column] = (position % size) as i64;
                position /= size;
            }
        }
        Ok(())
    }
}
