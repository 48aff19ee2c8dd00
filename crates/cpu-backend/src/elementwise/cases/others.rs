//! Cases of sums, casts and dropout.

use doppio_function_registry::register_cases;
use doppio_function_registry::testing::Role::{self, Input, Output, OutputGrad};
use doppio_function_registry::testing::{Case, distinct, integers, uniform};
use doppio_signatures::elementwise::Dropout;
use doppio_tensor::ndarray::{ArrayD, Zip};
use doppio_tensor::{DType, Tensor};

use super::{converted, reference};

register_cases!(|| {
    let sums =
        [(1, 5), (2, 19), (4, 0), (4, 19)].into_iter().flat_map(|(count, len)| nary(count, len));
    sums.chain(long_sums())
        .chain(casts())
        .chain([dropout(0), dropout(50)])
        .chain(clipping())
        .collect()
});

fn folding(name: &str, inputs: &[Tensor], step: fn(f64, f64) -> f64, divisor: usize) -> Case {
    let compute = move |inputs: &[ArrayD<f64>]| {
        let combine = |a: ArrayD<f64>, b| Zip::from(&a).and(b).map_collect(|&a, &b| step(a, b));
        inputs[1..].iter().fold(inputs[0].clone(), combine) / divisor as f64
    };
    (0..inputs.len())
        .fold(Case::new(name, inputs, reference(compute)), |case, input| case.in_place(input, 0))
}

fn nary(count: usize, len: usize) -> [Case; 5] {
    let all = distinct(&[count * len]);
    let row = |index: usize| Tensor::from_slice(&[len], &all.data::<f32>()?[index * len..][..len]);
    let inputs = (0..count).map(row).collect::<Result<Vec<_>, _>>().expect("the rows are floats");
    let roles =
        |first: &[Role], count| Vec::from_iter(first.iter().copied().chain((0..count).map(Input)));
    let each = &Vec::from_iter(0..count);
    let choice = &roles(&[Output(0), OutputGrad(0)], count);

    let weighted = Vec::from_iter(inputs.iter().flat_map(|x| [x.clone(), uniform(&[1])]));
    let terms_then_weights = Vec::from_iter((0..2).flat_map(|first| (first..2 * count).step_by(2)));
    let weighted_sum = |inputs: &[ArrayD<f64>]| {
        inputs.chunks(2).fold(&inputs[0] * 0.0, |sum, pair| sum + &pair[0] * pair[1][0])
    };
    [
        folding("Sum", &inputs, |a, b| a + b, 1),
        folding("Mean", &inputs, |a, b| a + b, count).backward(
            "MeanGradient",
            &[OutputGrad(0)],
            each,
        ),
        folding("Max", &inputs, f64::max, 1).backward("MaxGradient", choice, each),
        folding("Min", &inputs, f64::min, 1).backward("MinGradient", choice, each),
        Case::new("WeightedSum", weighted, reference(weighted_sum))
            .key("grad_on_w", true)
            .in_place(0, 0)
            .backward(
                "WeightedSumGradient",
                &roles(&[OutputGrad(0)], 2 * count),
                &terms_then_weights,
            ),
    ]
}

fn long_sums() -> [Case; 4] {
    [DType::F32, DType::F64, DType::I32, DType::I64].map(|dtype| {
        let inputs = [(); 3].map(|()| converted(&integers::<i32>(&[1100], 99), dtype, |x| x));
        folding("Sum", &inputs, |a, b| a + b, 1)
    })
}

fn casts() -> Vec<Case> {
    use DType::{Bool, F16, F32, F64, I8, I16, I32, I64, U8, U16};
    const TYPES: [DType; 10] = [F16, F32, F64, I8, I16, I32, I64, U8, U16, Bool];
    let copy = |name, x| Case::new(name, [x], reference(|inputs| inputs[0].clone()));
    let quarters = |dtype| converted(&integers::<i32>(&[300], 40), dtype, |x| x / 4.0);
    let clipped = reference(|inputs| inputs[0].mapv(|x| x.clamp(-65504.0, 65504.0)));
    let mut cases = vec![
        copy("FloatToHalf", uniform(&[19])),
        copy("HalfToFloat", quarters(F16)),
        Case::new("FloatToHalf", [converted(&distinct(&[19]), F32, |x| x * 2e5)], clipped)
            .key("clip", true),
    ];
    cases.extend(
        TYPES
            .into_iter()
            .flat_map(|from| TYPES.map(|to| copy("Cast", quarters(from)).key("to", to.name()))),
    );
    cases
}

fn dropout(len: usize) -> Case {
    let draws = Dropout { seed: 7, threshold: 1 << 30, scale: 4.0 / 3.0 };
    let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
        for (index, x) in inputs[0].data::<f32>()?.iter().enumerate() {
            let kept = draws.keeps(index as u64);
            outputs[0].data_mut()?[index] = if kept { x * draws.scale } else { 0.0 };
            outputs[1].data_mut()?[index] = kept;
        }
        Ok(())
    };
    Case::new("Dropout", [uniform(&[len])], reference)
        .key("ratio", 0.25)
        .key("seed", 7)
        .outputs(2)
        .in_place(0, 0)
        .backward("DropoutGrad", &[OutputGrad(0), Output(1)], &[0])
}

fn clipping() -> [Case; 3] {
    [(&[1.0f32][..], 1.0), (&[8.0], 0.25), (&[8.0, 2.0], 0.5)].map(|(scalars, scale)| {
        let inputs =
            [uniform(&[19])].into_iter().chain(scalars.iter().copied().map(Tensor::scalar));
        Case::new(
            "ClipTensorByScaling",
            Vec::from_iter(inputs),
            reference(move |inputs| &inputs[0] * scale),
        )
        .key("threshold", 2)
        .in_place(0, 0)
    })
}
