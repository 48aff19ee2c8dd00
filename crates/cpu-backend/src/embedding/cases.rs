use doppio_function_registry::__private::converted;
use doppio_function_registry::register_cases;
use doppio_function_registry::testing::{Case, integers, uniform};
use doppio_tensor::{DType, Element, Tensor, f16};

use crate::reference::{fill, sum, values, vector};

const ROWS: usize = 6;
const WIDTH: usize = 20;
const LENGTHS: [i32; 4] = [2, 0, 3, 1];
/// The segment of each lookup.
const SEGMENTS: [usize; ROWS] = [0, 0, 2, 2, 2, 3];
const INDICES: [i32; ROWS] = [5, 0, 1, 1, 4, 2];
const SCALE: f32 = 0.25;
const OFFSET: f32 = -3.0;

register_cases!(|| {
    let mut cases = vec![weights_gradient(), positional()];
    cases.extend(conversions());
    for pooling in ["Sum", "Mean", "WeightedSum", "Max"] {
        let floats = uniform(&[ROWS, WIDTH]);
        let name = format!("SparseLengths{pooling}");
        cases.push(lookup(&name, &floats, &floats, None));
        cases.push(lookup(&format!("Lengths{pooling}"), &floats, &floats, None));
        if pooling == "Max" {
            continue;
        }
        let halves = converted(&floats, DType::F16, |x| x);
        cases.push(lookup(&name, &halves, &halves, None));
        cases.push(gradient(pooling));
        for bits in [8, 4, 2] {
            let rows = quantized(bits, bits, bits < 8);
            let pruned = format!("{name}{bits}BitRowwiseSparse");
            cases.push(lookup(
                &format!("{name}Fused{bits}BitRowwise"),
                &rows,
                &decoded(bits),
                None,
            ));
            for map in [&[0][..], &[3, -1, 0, 1, -1, 5, 2]] {
                cases.push(lookup(&pruned, &rows, &decoded(bits), Some(vector(map))));
            }
        }
    }
    for pooling in ["Sum", "Mean", "WeightedSum", "WeightedMean"] {
        let name = format!("SparseLengths{pooling}8BitsRowwise");
        let codes = matrix((0..ROWS * WIDTH).map(|at| code(at, 8)));
        let scales = matrix([SCALE, OFFSET].repeat(ROWS));
        cases.push(lookup(&name, &codes, &decoded(8), Some(scales)));
    }
    cases
});

fn matrix<T: Element>(elements: impl IntoIterator<Item = T>) -> Tensor {
    let elements = Vec::from_iter(elements);
    Tensor::from_slice(&[ROWS, elements.len() / ROWS], &elements).expect("the length fits")
}

/// Each row has the first and the last code, so that quantising its values gives it back.
fn code(at: usize, bits: usize) -> u8 {
    [0, 255].get(at % WIDTH).copied().unwrap_or((at * 37) as u8) >> (8 - bits)
}

fn decoded(bits: usize) -> Tensor {
    matrix((0..ROWS * WIDTH).map(|at| f32::from(code(at, bits)) * SCALE + OFFSET))
}

/// Codes of so many `bits`, each stored in `stored` bits.
fn quantized(bits: usize, stored: usize, half_scales: bool) -> Tensor {
    let trailer = if half_scales {
        [SCALE, OFFSET].map(|x| f16::from_f32(x).to_le_bytes()).concat()
    } else {
        [SCALE, OFFSET].map(f32::to_le_bytes).concat()
    };
    let byte = |at| (0..8 / stored).map(|i| code(at + i, bits) << (i * stored)).sum::<u8>();
    let row = |row| (row * WIDTH..(row + 1) * WIDTH).step_by(8 / stored).map(byte);
    matrix((0..ROWS).flat_map(|index| row(index).chain(trailer.clone())))
}

fn conversions() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |name: String, from: &Tensor, to: &Tensor| {
        let to = to.clone();
        cases.push(Case::new(&name, [from.clone()], move |_, outputs| outputs[0].copy_from(&to)));
    };
    for (dtype, long, short) in [(DType::F32, "Float", "Float"), (DType::F16, "HalfFloat", "Half")]
    {
        let formats = [(8, long, ""), (8, long, "HalfScaleBias"), (4, short, ""), (2, short, "")];
        for (bits, float, ending) in formats {
            let floats = converted(&decoded(bits), dtype, |x| x);
            let rows = quantized(bits, bits, bits < 8 || !ending.is_empty());
            add(format!("{float}ToFused{bits}BitRowwiseQuantized{ending}"), &floats, &rows);
            add(format!("Fused{bits}BitRowwiseQuantized{ending}To{float}"), &rows, &floats);
            if bits < 8 {
                let name = format!("{float}ToFused{bits}BitFakeRowwiseQuantized");
                add(name, &floats, &quantized(bits, 8, false));
            }
        }
    }
    cases
}

/// The weights, if the function named takes them, and what each lookup counts for.
fn factors(name: &str) -> (Option<Tensor>, Vec<f64>) {
    let weights = [uniform(&[ROWS])];
    let is_weighted = name.contains("Weighted");
    let [factors] = if is_weighted { values(&weights) } else { [vec![1.0; ROWS]] };
    let count = |segment: usize| if name.contains("Mean") { LENGTHS[segment] } else { 1 };
    let factors = factors.iter().zip(SEGMENTS).map(|(x, segment)| x / f64::from(count(segment)));
    (weights.into_iter().find(|_| is_weighted), factors.collect())
}

/// A lookup in a `table` that stands for `floats`. The `last` input is its scales or map of rows.
fn lookup(name: &str, table: &Tensor, floats: &Tensor, last: Option<Tensor>) -> Case {
    let (weights, factors) = factors(name);
    let [floats] = values(std::slice::from_ref(floats));
    let is_max = name.contains("Max");
    let is_indexed = name.starts_with("Sparse");
    let mut rows = if is_indexed { INDICES } else { [0, 1, 2, 3, 4, 5] };
    if let Some(Ok(map @ [_, _, ..])) = last.as_ref().map(Tensor::data::<i32>) {
        rows = rows.map(|row| map[row as usize]);
    }
    let width = if table.dtype() == DType::F32 { DType::I64 } else { DType::I32 };
    let indices = is_indexed.then(|| converted(&vector(&INDICES), width, |x| x));
    let inputs = [Some(table.clone()), weights, indices, Some(vector(&LENGTHS)), last];
    Case::new(name, Vec::from_iter(inputs.into_iter().flatten()), move |_, outputs| {
        fill(&mut outputs[0], |at| {
            let lookups = (0..ROWS).filter(|&i| SEGMENTS[i] == at / WIDTH && rows[i] >= 0);
            let terms = lookups.map(|i| factors[i] * floats[rows[i] as usize * WIDTH + at % WIDTH]);
            if is_max { terms.reduce(f64::max).unwrap_or(0.0) } else { terms.sum() }
        })
    })
}

fn positional() -> Case {
    let table = vector(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let inputs = [table, vector(&[1.0f32, 10.0, 100.0]), vector(&INDICES), vector(&LENGTHS)];
    Case::new("SparseLengthsPositionalWeightedSum", inputs, |_, outputs| {
        outputs[0].copy_from(&vector(&[16.0f32, 0.0, 522.0, 3.0]))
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
