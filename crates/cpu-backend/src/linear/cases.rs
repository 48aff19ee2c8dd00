use doppio_function_registry::register_cases;
use doppio_function_registry::testing::Role::{Input, OutputGrad};
use doppio_function_registry::testing::{Case, distinct, uniform};
use doppio_tensor::Tensor;

use crate::reference::{fill, sum, values};

register_cases!(|| {
    let mut cases = Vec::new();
    for shape in [[1, 40, 9], [7, 19, 21], [0, 3, 2], [3, 0, 2]] {
        cases.extend(["FC", "FCTransposed", "FusedFC"].map(|name| fully_connected(name, shape)));
    }
    for transposed in [[false, false], [false, true], [true, false], [true, true]] {
        cases.push(product("MatMul", [&[], &[]], transposed));
        for stacks in [[&[3][..], &[3]], [&[2, 1], &[3]], [&[2], &[]], [&[1], &[0]]] {
            cases.push(product("BatchMatMul", stacks, transposed).key("broadcast", true));
        }
    }
    for columns in [1, 11] {
        cases.extend(distances(columns));
    }
    cases
});

fn fully_connected(name: &str, [rows, depth, columns]: [usize; 3]) -> Case {
    let transposed = name == "FCTransposed";
    let limit = if name == "FusedFC" { 0.5 } else { 1e9 };
    let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
        let [x, w, b] = values(inputs);
        let w = |k, j| if transposed { w[k * columns + j] } else { w[j * depth + k] };
        fill(&mut outputs[0], |at| {
            let i = at / columns;
            let j = at % columns;
            (b[j] + sum(depth, |k| x[i * depth + k] * w(k, j))).clamp(-limit, limit)
        })
    };
    let w = uniform(&if transposed { [depth, columns] } else { [columns, depth] });
    let case = Case::new(name, [uniform(&[rows, 1, depth]), w, uniform(&[columns])], reference);
    if name == "FusedFC" {
        return case.key("min", -limit).key("max", limit);
    }
    let gradient = format!("{name}Gradient");
    let roles = [Input(0), Input(1), OutputGrad(0)];
    let case = if transposed { case } else { case.backward("FCInputGradient", &roles, &[0]) };
    case.backward(&gradient, &roles, &[1, 2, 0]).backward(&gradient, &roles, &[1, 2])
}

/// Only the last dimension of `b`'s stack may be above one, and `a`'s has at most two.
fn product(name: &str, stacks: [&[usize]; 2], transposed: [bool; 2]) -> Case {
    const ROWS: usize = 5;
    const DEPTH: usize = 18;
    const COLUMNS: usize = 7;
    let operand = |which: usize, [rows, columns]: [usize; 2]| {
        let matrix = if transposed[which] { [columns, rows] } else { [rows, columns] };
        uniform(&[stacks[which], &matrix].concat())
    };
    let [last_a, last_b] = stacks.map(|stack| stack.last().copied().unwrap_or(1));
    let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
        let [a, b] = values(inputs);
        fill(&mut outputs[0], |at| {
            let matrix = at / (ROWS * COLUMNS);
            let i = at / COLUMNS % ROWS;
            let j = at % COLUMNS;
            let a = &a[if last_a == 1 { matrix / last_b } else { matrix } * ROWS * DEPTH..];
            let b = &b[matrix % last_b * DEPTH * COLUMNS..];
            sum(DEPTH, |k| {
                a[if transposed[0] { k * ROWS + i } else { i * DEPTH + k }]
                    * b[if transposed[1] { j * DEPTH + k } else { k * COLUMNS + j }]
            })
        })
    };
    Case::new(name, [operand(0, [ROWS, DEPTH]), operand(1, [DEPTH, COLUMNS])], reference)
        .key("trans_a", transposed[0])
        .key("trans_b", transposed[1])
}

fn distances(columns: usize) -> [Case; 4] {
    type Metric = fn(&[f64], &[f64]) -> f64;
    fn dot(a: &[f64], b: &[f64]) -> f64 {
        sum(a.len(), |i| a[i] * b[i])
    }
    let metrics: [(&str, Metric); 4] = [
        ("DotProduct", dot),
        ("CosineSimilarity", |a, b| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()),
        ("L1Distance", |a, b| sum(a.len(), |i| (a[i] - b[i]).abs())),
        ("SquaredL2Distance", |a, b| sum(a.len(), |i| (a[i] - b[i]).powi(2) / 2.0)),
    ];
    metrics.map(|(name, metric)| {
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            let [a, b] = values(inputs);
            fill(&mut outputs[0], |row| {
                metric(&a[row * columns..][..columns], &b[row * columns..][..columns])
            })
        };
        // Halves keep clear of the distinct values, and so of the kink of an absolute difference.
        let halves: Vec<_> = (0..3 * columns).map(|at| [0.5f32, -1.0][at % 2]).collect();
        let b = Tensor::from_slice(&[3, columns], &halves).expect("the length fits");
        Case::new(name, [distinct(&[3, columns]), b], reference).backward(
            &format!("{name}Gradient"),
            &[Input(0), Input(1), OutputGrad(0)],
            &[0, 1],
        )
    })
}
