//! One id for each combination of categories.

use std::collections::HashMap;

use super::prelude::*;

register_signature! {
    /// `x → ids`: numbers the combination of values in some columns of each row, as `int64`. The
    /// first column is the lowest digit, and an unknown value counts as its column's first.
    NGramFromCategorical = ngram, keys: [
        ("col_ids", "The columns."),
        ("categorical_limits", "How many values each has."),
        ("vals", "Those whole numbers, column by column."),
    ];
}

declare_operator! {
    NGramFromCategorical, stops_gradient: true;
}

fn ngram(keys: &FuncConfig) -> Result<Plain> {
    let columns: Vec<usize> = keys.get("col_ids")?;
    let limits: Vec<usize> = keys.get("categorical_limits")?;
    let values: Vec<i64> = keys.get("vals")?;
    let last = *columns.iter().max().context("`col_ids` is empty")?;
    ensure!(
        limits.len() == columns.len()
            && !limits.contains(&0)
            && limits.iter().copied().fold(0, usize::saturating_add) == values.len(),
        "`categorical_limits` must cut `vals` into some values for each of `col_ids`"
    );
    let mut values = values.into_iter();
    let mut place_value = 1i64;
    let mut digits = Vec::<HashMap<i64, i64>>::new();
    for limit in limits {
        let next = place_value.checked_mul(limit as i64).context("the ids do not fit int64")?;
        let worths = (0..limit as i64).map(|digit| digit * place_value);
        digits.push(values.by_ref().take(limit).zip(worths).collect());
        place_value = next;
    }
    Ok(Plain::new(
        move |inputs, outputs| {
            expect_floats(inputs)?;
            let [rows, width] = rows_and_width(&inputs[0])?;
            if width <= last {
                return Err(inputs[0].mismatch(format_args!("more than {last} columns")));
            }
            outputs.set(0, DType::I64, &[rows]);
            Ok(())
        },
        move |inputs, outputs| {
            let rows = inputs[0].data::<f32>()?.chunks(rows_and_width(&inputs[0])?[1]);
            for (id, row) in outputs[0].data_mut::<i64>()?.iter_mut().zip(rows) {
                let values = columns.iter().map(|&column| row[column].round() as i64);
                *id = values.zip(&digits).filter_map(|(value, worths)| worths.get(&value)).sum();
            }
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let x = cases::matrix([[30.0f32, 0.0, 8.0], [20.0, 0.0, 5.0]]);
    let case = cases::known("NGramFromCategorical", &[x], [&[5.0, 2.0]]).key("col_ids", [2, 0]);
    vec![case.key("categorical_limits", [2, 3]).key("vals", [7, 8, 10, 20, 30])]
});
