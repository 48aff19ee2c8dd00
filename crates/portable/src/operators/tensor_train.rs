//! A dense layer whose weights are a tensor train: "Tensorizing Neural Networks" (Novikov et al., 2015).
//!
//! A row is seen as a tensor with an axis for each core. Each core in turn, from the last axis on,
//! replaces that axis with one of the output, which then moves to the front.

use doppio_tensor::Tensor;
use doppio_tensor::ndarray::linalg::general_mat_mul;

use super::prelude::*;

register_signature! {
    /// `x, bias, cores → y`: `FC` with weights that are a product of small cores. `cores` holds
    /// them end to end, that of the last axis first.
    TT = Train::new, inputs: 3, keys: [
        ("inp_sizes", "Factors of the length of a row of `x`."),
        ("out_sizes", "As many factors of the length of a row of `y`."),
        ("tt_ranks", "The ranks before, between and after the cores. The first and last are 1."),
    ];
}

register_function!(Train, Cpu, multiply);

declare_operator! {
    TT;
}

struct Train {
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    ranks: Vec<usize>,
}

fn product(factors: &[usize]) -> usize {
    factors.iter().copied().fold(1, usize::saturating_mul)
}

impl Train {
    fn new(keys: &FuncConfig) -> Result<Self> {
        let inputs: Vec<usize> = keys.get("inp_sizes")?;
        let outputs: Vec<usize> = keys.get("out_sizes")?;
        let ranks: Vec<usize> = keys.get("tt_ranks")?;
        ensure!(
            inputs.len() == outputs.len() && ranks.len() == inputs.len() + 1,
            "expected as many `out_sizes` as `inp_sizes`, and one more of `tt_ranks`"
        );
        ensure!(matches!(ranks[..], [1, .., 1]), "`tt_ranks` must start and end with 1");
        let has_zero = [&inputs, &outputs, &ranks].iter().any(|sizes| sizes.contains(&0));
        ensure!(!has_zero, "sizes and ranks must be positive");
        Ok(Self { inputs, outputs, ranks })
    }

    /// The rows and columns of the core of an axis.
    fn core_shape(&self, axis: usize) -> [usize; 2] {
        let rows = self.inputs[axis].saturating_mul(self.ranks[axis + 1]);
        [rows, self.ranks[axis].saturating_mul(self.outputs[axis])]
    }
}

impl Signature for Train {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        expect_floats(inputs)?;
        let [rows, width] = rows_and_width(&inputs[0])?;
        if width != product(&self.inputs) {
            return Err(inputs[0].mismatch(format_args!("rows of {}", product(&self.inputs))));
        }
        inputs[1].expect_shape(&[product(&self.outputs)])?;
        let cores = (0..self.inputs.len()).map(|axis| product(&self.core_shape(axis)));
        inputs[2].expect_shape(&[cores.fold(0, usize::saturating_add)])?;
        outputs.set(0, DType::F32, &[rows, inputs[1].len()]);
        Ok(())
    }
}

fn multiply(train: &Train, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [x, bias, mut cores] = floats(inputs)?;
    if x.is_empty() {
        return Ok(());
    }
    let mut state = Tensor::from_slice(&[x.len()], x)?;
    let mut products = Tensor::default();
    for axis in (0..train.inputs.len()).rev() {
        let [depth, columns] = train.core_shape(axis);
        let (core, rest) = cores.split_at(depth * columns);
        cores = rest;
        let rows = state.len() / depth;
        let left = as_view(state.data()?, depth)?;
        let mut sums = as_view_mut(products.resized(&[rows, columns])?, columns)?;
        general_mat_mul(1.0, &left, &as_view(core, columns)?, 0.0, &mut sums);
        let moved = as_view(products.data()?, train.outputs[axis])?;
        state.assign_array(&moved.t())?;
    }
    // All the output's axes are now before that of the batch.
    let mut y = outputs[0].view_mut::<f32>()?;
    y.assign(&as_view(state.data()?, inputs[0].shape()[0])?.t());
    y += &as_view(bias, bias.len())?;
    Ok(())
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    use doppio_tensor::ndarray::ArrayD;
    let inputs = [&[3, 6][..], &[8], &[3 * 2 * 2 + 2 * 2 * 4]].map(cases::uniform);
    let case = cases::case("TT", &inputs, |x| {
        let weight = |from: usize, to: usize, rank: usize| {
            x[2][(from % 3 * 2 + rank) * 2 + to % 2] * x[2][12 + (from / 3 * 2 + rank) * 4 + to / 2]
        };
        ArrayD::from_shape_fn(vec![3, 8], |at| {
            let term = |i| x[0][[at[0], i]] * (weight(i, at[1], 0) + weight(i, at[1], 1));
            (0..6).map(term).sum::<f64>() + x[1][at[1]]
        })
    });
    vec![case.key("inp_sizes", [2, 3]).key("out_sizes", [4, 2]).key("tt_ranks", [1, 2, 1])]
});
