//! Where features lie in distributions that are given by samples.

use super::prelude::*;

register_signature! {
    /// `x, samples, lengths → y`: the percentile of each element of a matrix. `samples` holds pairs
    /// of a value and its percentile, ascending, and `lengths` cuts it into those of each column.
    /// The result is linear between samples, 0 below them and 1 above.
    Percentile = |_| Ok(Plain::new(infer, from_inputs)), inputs: 3, keeps_shape: true;
    /// `x → y`: like `Percentile`, with the samples as keys, and a jump at each of them.
    BisectPercentile = from_keys, keeps_shape: true, keys: [
        ("percentile_raw", "The values of the samples, ascending for each column."),
        ("percentile_mapping", "The percentile at each."),
        ("percentile_lower, percentile_upper", "Those just below and just above each."),
        ("lengths", "The number of samples of each column."),
    ];
}

declare_operator! {
    Percentile, stops_gradient: true;
    BisectPercentile, stops_gradient: true;
}

/// Where a value lies among the samples of its column.
enum Place {
    At(usize),
    /// This share of the way from a sample to the next.
    After(usize, f32),
    /// Beyond all samples, with this percentile.
    Outside(f32),
}

fn place<T>(samples: &[T], value: fn(&T) -> f32, x: f32) -> Place {
    let below = samples.partition_point(|sample| value(sample) < x);
    match samples.get(below).map(value) {
        None => Place::Outside(1.0),
        Some(next) if next == x => Place::At(below),
        Some(_) if below == 0 => Place::Outside(0.0),
        Some(next) => {
            let last = value(&samples[below - 1]);
            Place::After(below - 1, (x - last) / (next - last))
        }
    }
}

fn infer(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    let [_, columns] = inputs[0].dims()?;
    inputs[1].expect_shape(&[inputs[1].dims::<2>()?[0], 2])?;
    inputs[2].expect_dtype(INDEX_TYPES)?;
    inputs[2].expect_len(columns)?;
    each_float_to(DType::F32)(&inputs[..2], outputs)
}

fn from_inputs(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [x, samples] = floats(inputs)?;
    let samples = samples.as_chunks::<2>().0;
    let [y] = floats_mut(outputs)?;
    for (column, own) in segments(&inputs[2], samples.len())?.enumerate() {
        let own = &samples[own];
        for at in (column..x.len()).step_by(inputs[2].len()) {
            y[at] = match place(own, |sample| sample[0], x[at]) {
                Place::At(sample) => own[sample][1],
                Place::After(last, share) => {
                    own[last][1] + share * (own[last + 1][1] - own[last][1])
                }
                Place::Outside(percentile) => percentile,
            };
        }
    }
    Ok(())
}

fn from_keys(keys: &FuncConfig) -> Result<Plain> {
    let values: Vec<f32> = keys.get("percentile_raw")?;
    let for_each_value = |name| match keys.get::<Vec<f32>>(name)? {
        list if list.len() == values.len() => Ok(list),
        list => bail!("`{name}`: expected {} numbers, found {}", values.len(), list.len()),
    };
    let exact = for_each_value("percentile_mapping")?;
    let lower = for_each_value("percentile_lower")?;
    let upper = for_each_value("percentile_upper")?;
    let lengths: Vec<usize> = keys.get("lengths")?;
    ensure!(
        lengths.iter().copied().fold(0, usize::saturating_add) == values.len(),
        "`lengths` must add up to the {} samples",
        values.len()
    );
    let columns = lengths.len();
    Ok(Plain::new(
        move |inputs, outputs| {
            inputs[0].expect_shape(&[inputs[0].dims::<2>()?[0], columns])?;
            each_float_to(DType::F32)(inputs, outputs)
        },
        move |inputs, outputs| {
            let [x] = floats(inputs)?;
            let [y] = floats_mut(outputs)?;
            let mut first = 0;
            for (column, len) in lengths.iter().enumerate() {
                for at in (column..x.len()).step_by(columns) {
                    y[at] = match place(&values[first..first + len], |&value| value, x[at]) {
                        Place::At(sample) => exact[first + sample],
                        Place::After(last, share) => {
                            (1.0 - share) * upper[first + last] + share * lower[first + last + 1]
                        }
                        Place::Outside(percentile) => percentile,
                    };
                }
                first += len;
            }
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use cases::{known, matrix, vector};
    let x = matrix([[0.0f32, 5.0], [2.0, 6.0]]);
    let samples = matrix([[1.0f32, 0.25], [3.0, 0.75], [5.0, 0.5]]);
    let inputs = [x, samples, vector([2, 1])];
    let jumping = known("BisectPercentile", &inputs[..1], [&[0.0, 0.5, 0.4, 1.0]])
        .key("percentile_raw", [1, 3, 5])
        .key("percentile_mapping", [0.2, 0.6, 0.5])
        .key("percentile_lower", [0.1, 0.5, 0.0])
        .key("percentile_upper", [0.3, 0.9, 1.0])
        .key("lengths", [2, 1]);
    vec![known("Percentile", &inputs, [&[0.0, 0.5, 0.5, 1.0]]), jumping]
});
