//! How often each row of an embedding has been seen lately.

use super::prelude::*;
use crate::update::Operand::{Indices, Iteration, PerRow};
use crate::update::{Update, state_pairs};

register_signature! {
    /// `last_seen, counts, indices, iteration → last_seen, counts`: adds 1 to the `float64` count of
    /// each row that `indices` number, after letting it fade since the row was last seen.
    RowWiseCounter = counter, inputs: 4, outputs: 2, pure: false, in_place: state_pairs(2),
        keys: [("counter_halflife", "The steps in which a count halves. Default: count nothing.")];
}

declare_operator! {
    RowWiseCounter;
}

fn counter(keys: &FuncConfig) -> Result<Update> {
    let half_life: f64 = keys.get_or("counter_halflife", -1.0)?;
    let state = [PerRow(DType::I64), PerRow(DType::F64)];
    Ok(Update::new(&state, &[Indices, Iteration], move |rows, inputs, outputs| {
        let now = inputs[3].data::<i64>()?[0];
        let (last_seen, counts) = outputs.split_at_mut(1);
        let last_seen = last_seen[0].data_mut::<i64>()?;
        let counts = counts[0].data_mut::<f64>()?;
        for row in rows.map(|row| row.index).filter(|_| half_life > 0.0) {
            let gap = now.saturating_sub(last_seen[row]).max(0);
            counts[row] = 1.0 + counts[row] * (-gap as f64 / half_life).exp2();
            last_seen[row] = last_seen[row].max(now);
        }
        Ok(())
    }))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{known, vector};
    let inputs = [vector([1i64, 1]), vector([8.0f64, 8.0]), vector([1, 1]), vector([5i64])];
    vec![known("RowWiseCounter", &inputs, [&[1.0, 5.0], &[8.0, 4.0]]).key("counter_halflife", 2)]
});
