use doppio_function_registry::register_cases;
use doppio_function_registry::testing::{Case, integers, uniform};
use doppio_tensor::{Tensor, f16};

use crate::reference::{fill, sum, values, vector};

const ROWS: usize = 6;
const WIDTH: usize = 19;
const LENGTHS: [i32; 4] = [2, 0, 3, 1];
/// The segment of each lookup.
const SEGMENTS: [usize; ROWS] = [0, 0, 2, 2, 2, 3];
const SCALE: f32 = 0.25;
const OFFSET: f32 = -3.0;

register_cases!(|| {
    let mut cases = vec![weights_gradient()];
    cases.extend(conversions());
    for pooling in ["Sum", "Mean", "WeightedSum"] {
        let floats = uniform(&[ROWS, WIDTH]);
        let name = format!("SparseLengths{pooling}");
        let halves =
            floats.view::<f32>().and_then(|all| Tensor::from_array(&all.mapv(f16::from_f32)));
        cases.push(lookup(&name, floats, integers::<i64>(&[ROWS], ROWS as i32)));
        cases.push(lookup(
            &name,
            halves.expect("it is small"),
            integers::<i32>(&[ROWS], ROWS as i32),
        ));
        cases.push(lookup(
            &format!("{name}Fused8BitRowwise"),
            quantized(),
            vector(&[5, 0, 1, 1, 4, 2]),
        ));
        cases.push(gradient(pooling));
    }
    for name in ["LengthsSum", "LengthsMean"] {
        cases.push(lookup(name, uniform(&[ROWS, WIDTH]), vector(&[0, 1, 2, 3, 4, 5])));
    }
    cases
});

/// Each row has the codes 0 and 255, so that quantising its values gives it back.
fn code(at: usize) -> u8 {
    [0, 255].get(at % WIDTH).copied().unwrap_or((at * 37) as u8)
}

fn decoded(at: usize) -> f32 {
    f32::from(code(at)) * SCALE + OFFSET
}

fn quantized() -> Tensor {
    let trailer = [SCALE.to_le_bytes(), OFFSET.to_le_bytes()].concat();
    let row = |row| (row * WIDTH..(row + 1) * WIDTH).map(code).chain(trailer.clone());
    Tensor::from_slice(&[ROWS, WIDTH + 8], &Vec::from_iter((0..ROWS).flat_map(row)))
        .expect("the length fits")
}

fn conversions() -> [Case; 2] {
    let floats =
        Tensor::from_slice(&[ROWS, WIDTH], &Vec::from_iter((0..ROWS * WIDTH).map(decoded)));
    [
        Case::new(
            "FloatToFused8BitRowwiseQuantized",
            [floats.expect("the length fits")],
            |_, outputs| outputs[0].copy_from(&quantized()),
        ),
        Case::new("Fused8BitRowwiseQuantizedToFloat", [quantized()], |_, outputs| {
            fill(&mut outputs[0], |at| decoded(at).into())
        }),
    ]
}

/// The weights, if the function named takes them, and what each lookup counts for.
fn factors(name: &str) -> (Option<Tensor>, Vec<f64>) {
    if name.contains("Weighted") {
        let weights = [uniform(&[ROWS])];
        let [factors] = values(&weights);
        return (weights.into_iter().next(), factors);
    }
    let count = |segment: usize| if name.contains("Mean") { LENGTHS[segment] } else { 1 };
    (None, SEGMENTS.map(|segment| 1.0 / f64::from(count(segment))).into())
}

fn lookup(name: &str, table: Tensor, indices: Tensor) -> Case {
    let (weights, factors) = factors(name);
    let is_quantized = name.contains("8Bit");
    let [rows] = values(std::slice::from_ref(&indices));
    let indices = name.starts_with("Sparse").then_some(indices);
    let inputs = [Some(table), weights, indices, Some(vector(&LENGTHS))];
    Case::new(name, Vec::from_iter(inputs.into_iter().flatten()), move |inputs, outputs| {
        let [table] = values(inputs);
        let element = |at| if is_quantized { decoded(at).into() } else { table[at] };
        fill(&mut outputs[0], |at| {
            let lookups = (0..ROWS).filter(|&i| SEGMENTS[i] == at / WIDTH);
            lookups.map(|i| factors[i] * element(rows[i] as usize * WIDTH + at % WIDTH)).sum()
        })
    })
}

fn gradient(pooling: &str) -> Case {
    let (weights, factors) = factors(pooling);
    let others = [uniform(&[LENGTHS.len(), WIDTH]), vector(&LENGTHS), integers::<i32>(&[ROWS], 9)];
    let name = format!("SparseLengthsIndicesInGradient{pooling}Gradient");
    Case::new(&name, Vec::from_iter(weights.into_iter().chain(others)), move |inputs, outputs| {
        let [dy] = values(&inputs[inputs.len() - 3..]);
        fill(&mut outputs[0], |at| {
            factors[at / WIDTH] * dy[SEGMENTS[at / WIDTH] * WIDTH + at % WIDTH]
        })
    })
}

fn weights_gradient() -> Case {
    let dy = uniform(&[LENGTHS.len(), WIDTH]);
    let table = uniform(&[9, WIDTH]);
    let inputs = [uniform(&[ROWS]), dy, vector(&LENGTHS), table, integers::<i64>(&[ROWS], 9)];
    Case::new(
        "SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient",
        inputs,
        |inputs, outputs| {
            let [weights, dy, _, table, rows] = values(inputs);
            let dy = |lookup: usize, column| dy[SEGMENTS[lookup] * WIDTH + column];
            fill(&mut outputs[0], |at| weights[at / WIDTH] * dy(at / WIDTH, at % WIDTH))?;
            fill(&mut outputs[1], |i| {
                sum(WIDTH, |j| dy(i, j) * table[rows[i] as usize * WIDTH + j])
            })
        },
    )
    .outputs(2)
}
