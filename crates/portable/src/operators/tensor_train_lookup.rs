//! The tables of "TT-Rec: Tensor Train Compression for Deep Learning Recommendation Models"
//! (Yin et al., 2021).
//!
//! An index has three digits, each of which picks a slice of one core. Its row is their product.

use doppio_tensor::ndarray::linalg::general_mat_mul;
use doppio_threads::with_scratch;

use super::prelude::*;

const KEYS: [(&str, &str); 1] = [(
    "factor_i, factor_j, ranks, emb_size",
    "Not read, as the cores have the shapes `[factor_i, rank, factor_j, next rank]`.",
)];

register_signature! {
    /// `core0, core1, core2, indices, lengths → y, first, second, digits`: `SparseLengthsSum` of a
    /// table that is a product of three cores. The other outputs are for the gradient.
    TTSparseLengthsSum = |_| Ok(Plain::new(infer, forward)), inputs: 5, outputs: 4, keys: KEYS;
    /// `core0, core1, core2, lengths, first, second, digits, dy → dcore0, dcore1, dcore2` of
    /// `TTSparseLengthsSum`.
    TTSparseLengthsSumGradient = |_| Ok(Plain::new(infer_gradient, backward)), inputs: 8, outputs: 3;
}

declare_operator! {
    TTSparseLengthsSum, gradient: &[
        Input(0), Input(1), Input(2), Input(4), Output(1), Output(2), Output(3), OutputGrad(0),
    ] => [0, 1, 2];
    TTSparseLengthsSumGradient;
}

#[derive(Clone, Copy)]
struct Core {
    slices: usize,
    rank: usize,
    factor: usize,
    next_rank: usize,
}

impl Core {
    fn all(inputs: &[BufferArg]) -> Result<[Self; 3]> {
        expect_floats(&inputs[..3])?;
        let read = |index: usize, expected_rank| match inputs[index].dims()? {
            [slices, rank, factor, next_rank]
                if !inputs[index].is_empty()
                    && rank == expected_rank
                    && (index < 2 || next_rank == 1) =>
            {
                Ok(Self { slices, rank, factor, next_rank })
            }
            _ => Err(inputs[index].mismatch("a core whose ranks match its neighbours', or are 1")),
        };
        let first = read(0, 1)?;
        let second = read(1, first.next_rank)?;
        Ok([first, second, read(2, second.next_rank)?])
    }

    fn columns(self) -> usize {
        self.factor * self.next_rank
    }

    fn slice(self, digit: usize) -> std::ops::Range<usize> {
        let len = self.rank * self.columns();
        digit * len..(digit + 1) * len
    }
}

/// The shapes of the four outputs.
fn shapes([a, b, c]: [Core; 3], lookups: usize, segments: usize) -> [Shape; 4] {
    let pairs = a.factor.saturating_mul(b.factor);
    [
        &[segments, pairs.saturating_mul(c.factor)][..],
        &[lookups, a.factor, a.next_rank],
        &[lookups, pairs, b.next_rank],
        &[lookups, 3],
    ]
    .map(Shape::from_slice)
}

fn infer(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    let lookups = vector_len(&inputs[3], INDEX_TYPES)?;
    let segments = vector_len(&inputs[4], INDEX_TYPES)?;
    for (output, shape) in shapes(Core::all(inputs)?, lookups, segments).iter().enumerate() {
        outputs.set(output, if output == 3 { DType::I64 } else { DType::F32 }, shape);
    }
    Ok(())
}

/// Adds to `sums` the product of `left` and one slice of a core.
fn add_product(left: &[f32], core: Core, slice: &[f32], sums: &mut [f32]) -> Result<()> {
    let right = as_view(slice, core.columns())?;
    let mut sums = as_view_mut(sums, core.columns())?;
    general_mat_mul(1.0, &as_view(left, core.rank)?, &right, 1.0, &mut sums);
    Ok(())
}

fn forward(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [a, b, c] = Core::all(inputs)?;
    let [core0, core1, core2] = floats(inputs)?;
    let rows = a.slices.saturating_mul(b.slices).saturating_mul(c.slices);
    let mut indices = positions(&inputs[3], rows)?;
    let width = outputs[0].shape()[1];
    let (products, digits) = outputs.split_at_mut(3);
    let [y, first, second] = floats_mut(products)?;
    let digits = digits[0].data_mut::<i64>()?.as_chunks_mut().0;
    y.fill(0.0);
    second.fill(0.0);
    let second_len = a.factor * b.columns();
    for (y, lookups) in y.chunks_mut(width).zip(segments(&inputs[4], digits.len())?) {
        for (lookup, index) in lookups.zip(&mut indices) {
            let picks =
                [index % a.slices, index / a.slices % b.slices, index / a.slices / b.slices];
            digits[lookup] = picks.map(|digit| digit as i64);
            let first = &mut first[a.slice(lookup)];
            let second = &mut second[lookup * second_len..][..second_len];
            first.copy_from_slice(&core0[a.slice(picks[0])]);
            add_product(first, b, &core1[b.slice(picks[1])], second)?;
            add_product(second, c, &core2[c.slice(picks[2])], y)?;
        }
    }
    Ok(())
}

fn infer_gradient(inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
    let [lookups, _] = inputs[6].dims()?;
    let segments = vector_len(&inputs[3], INDEX_TYPES)?;
    let shapes = shapes(Core::all(inputs)?, lookups, segments);
    for (input, shape) in [7, 4, 5, 6].into_iter().zip(&shapes) {
        inputs[input].expect_dtype(&[if input == 6 { DType::I64 } else { DType::F32 }])?;
        inputs[input].expect_shape(shape)?;
    }
    (0..3).for_each(|core| outputs.set_like(core, &inputs[core]));
    Ok(())
}

/// The reverse of [`add_product`], which adds to the gradients of `left` and of the slice.
fn add_gradients(
    [left, slice, dsums]: [&[f32]; 3],
    core: Core,
    [dleft, dslice]: [&mut [f32]; 2],
) -> Result<()> {
    let dsums = as_view(dsums, core.columns())?;
    let right = as_view(slice, core.columns())?;
    let mut dright = as_view_mut(dslice, core.columns())?;
    general_mat_mul(1.0, &as_view(left, core.rank)?.t(), &dsums, 1.0, &mut dright);
    general_mat_mul(1.0, &dsums, &right.t(), 1.0, &mut as_view_mut(dleft, core.rank)?);
    Ok(())
}

fn backward(inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [a, b, c] = Core::all(inputs)?;
    let [_, core1, core2] = floats(inputs)?;
    let [first, second] = floats(&inputs[4..])?;
    let digits = inputs[6].data::<i64>()?.as_chunks::<3>().0;
    let dy = inputs[7].data::<f32>()?.chunks(inputs[7].shape()[1]);
    let mut gradients = floats_mut(outputs)?;
    gradients.iter_mut().for_each(|gradient| gradient.fill(0.0));
    let [dcore0, dcore1, dcore2] = gradients;
    let second_len = second.len() / digits.len().max(1);
    with_scratch(second_len, |dsecond: &mut [f32]| {
        for (dy, lookups) in dy.zip(segments(&inputs[3], digits.len())?) {
            for lookup in lookups {
                let [i, j, k] = digits[lookup].map(|digit| digit as usize);
                if i >= a.slices || j >= b.slices || k >= c.slices {
                    return Err(inputs[6].error(anyhow!("{:?} is out of range", digits[lookup])));
                }
                dsecond.fill(0.0);
                let last = [&second[lookup * second_len..][..second_len], &core2[c.slice(k)], dy];
                add_gradients(last, c, [dsecond, &mut dcore2[c.slice(k)]])?;
                let middle = [&first[a.slice(lookup)], &core1[b.slice(j)], &*dsecond];
                add_gradients(middle, b, [&mut dcore0[a.slice(i)], &mut dcore1[b.slice(j)]])?;
            }
        }
        Ok(())
    })
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::{ArrayD, array};
    let [a, b, c] = [[2, 1, 2, 3], [3, 3, 2, 2], [2, 2, 1, 1]].map(|shape| cases::uniform(&shape));
    let inputs = [a, b, c, cases::vector([11i64, 2, 3]), cases::vector([2, 0, 1])];
    vec![cases::several("TTSparseLengthsSum", &inputs, |x| {
        let digits = array![[1, 2, 1], [0, 1, 0], [1, 1, 0]];
        let first =
            ArrayD::from_shape_fn(vec![3, 2, 3], |at| x[0][[digits[[at[0], 0]], 0, at[1], at[2]]]);
        let second = ArrayD::from_shape_fn(vec![3, 4, 2], |at| {
            let core = |rank| x[1][[digits[[at[0], 1]], rank, at[1] % 2, at[2]]];
            (0..3).map(|rank| first[[at[0], at[1] / 2, rank]] * core(rank)).sum::<f64>()
        });
        let y = ArrayD::from_shape_fn(vec![3, 4], |at| {
            let term = |i, rank| second[[i, at[1], rank]] * x[2][[digits[[i, 2]], rank, 0, 0]];
            [0..2, 2..2, 2..3][at[0]].clone().map(|i| term(i, 0) + term(i, 1)).sum()
        });
        [y, first, second, digits.mapv(|digit| digit as f64).into_dyn()]
    })]
});
