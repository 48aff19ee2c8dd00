//! Dot products of rows of two lengths.

use super::prelude::*;

const KEYS: [(&str, &str); 2] = [
    ("pad_value", "What the shorter rows are padded with. Default: 0."),
    ("replicate", "Repeats the shorter rows instead, a whole number of times. Default: no."),
];

register_signature! {
    /// `a, b → y`: the dot product of each pair of rows, after lengthening the shorter one.
    DotProductWithPadding = forward, inputs: 2, keys: KEYS;
    /// `a, b, dy → da, db` of `DotProductWithPadding`.
    DotProductWithPaddingGradient = backward, inputs: 3, outputs: 2, keys: KEYS;
}

declare_operator! {
    DotProductWithPadding, gradient: &[Input(0), Input(1), OutputGrad(0)] => [0, 1];
    DotProductWithPaddingGradient;
}

#[derive(Clone, Copy)]
struct Padding {
    value: f32,
    repeats: bool,
}

impl Padding {
    fn new(keys: &FuncConfig) -> Result<Self> {
        Ok(Self {
            value: keys.get_or("pad_value", 0.0)?,
            repeats: keys.get_or("replicate", false)?,
        })
    }

    /// Checks the inputs, and gives the number of rows and their two lengths.
    fn sizes(self, inputs: &[BufferArg]) -> Result<(usize, [usize; 2])> {
        expect_floats(inputs)?;
        let [rows, first] = rows_and_width(&inputs[0])?;
        let [other_rows, second] = rows_and_width(&inputs[1])?;
        if other_rows != rows {
            return Err(inputs[1].mismatch(format_args!("{rows} rows")));
        }
        ensure!(
            !self.repeats || first.max(second).is_multiple_of(first.min(second)),
            "`replicate` needs one length to divide the other, found {first} and {second}"
        );
        Ok((rows, [first, second]))
    }

    /// For each term of a row's product, the positions of its factors. Padding has none.
    fn terms(self, row: usize, widths: [usize; 2]) -> impl Iterator<Item = [Option<usize>; 2]> {
        (0..widths[0].max(widths[1])).map(move |column| {
            widths
                .map(|width| (column < width || self.repeats).then(|| row * width + column % width))
        })
    }

    fn read(self, x: &[f32], at: Option<usize>) -> f32 {
        at.map_or(self.value, |at| x[at])
    }
}

fn forward(keys: &FuncConfig) -> Result<Plain> {
    let padding = Padding::new(keys)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            outputs.set(0, DType::F32, &[padding.sizes(inputs)?.0]);
            Ok(())
        },
        move |inputs, outputs| {
            let (_, widths) = padding.sizes(inputs)?;
            let [a, b] = floats(inputs)?;
            for (row, y) in outputs[0].data_mut::<f32>()?.iter_mut().enumerate() {
                let terms = padding.terms(row, widths);
                *y = terms.map(|[i, j]| padding.read(a, i) * padding.read(b, j)).sum();
            }
            Ok(())
        },
    ))
}

fn backward(keys: &FuncConfig) -> Result<Plain> {
    let padding = Padding::new(keys)?;
    Ok(Plain::new(
        move |inputs, outputs| {
            inputs[2].expect_len(padding.sizes(inputs)?.0)?;
            (0..2).for_each(|side| outputs.set_like(side, &inputs[side]));
            Ok(())
        },
        move |inputs, outputs| {
            let (_, widths) = padding.sizes(inputs)?;
            let [a, b, dy] = floats(inputs)?;
            let [da, db] = floats_mut(outputs)?;
            da.fill(0.0);
            db.fill(0.0);
            for (row, dy) in dy.iter().enumerate() {
                for [i, j] in padding.terms(row, widths) {
                    i.into_iter().for_each(|i| da[i] += dy * padding.read(b, j));
                    j.into_iter().for_each(|j| db[j] += dy * padding.read(a, i));
                }
            }
            Ok(())
        },
    ))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::Axis;
    let inputs = [cases::uniform(&[3, 2]), cases::uniform(&[3, 4])];
    let padded = cases::case("DotProductWithPadding", &inputs, |x| {
        let (start, rest) = x[1].view().split_at(Axis(1), 2);
        (&x[0] * &start + &rest * 0.5).sum_axis(Axis(1))
    });
    let repeated = cases::case("DotProductWithPadding", &inputs, |x| {
        (x[0].select(Axis(1), &[0, 1, 0, 1]) * &x[1]).sum_axis(Axis(1))
    });
    vec![padded.key("pad_value", 0.5), repeated.key("replicate", true)]
});
