//! Cases of functions that broadcast.

use doppio_function_registry::register_cases;
use doppio_function_registry::testing::Role::{Input, Output, OutputGrad};
use doppio_function_registry::testing::{Case, distinct, integers, uniform, uniform_in};
use doppio_tensor::ndarray::{ArrayD, Axis, Zip};
use doppio_tensor::{DType, Tensor};

use super::{converted, reference};

register_cases!(|| [numpy(), legacy(), other_types(), prelu()].into_iter().flatten().collect());

type Formula = fn(f64, f64) -> f64;

const ARITHMETIC: [(&str, Formula); 4] =
    [("Add", |a, b| a + b), ("Sub", |a, b| a - b), ("Mul", |a, b| a * b), ("Div", |a, b| a / b)];

/// The reference sees `b` in the shape `aligned`, and broadcasts as NumPy does.
fn case(name: &str, formula: Formula, inputs: [Tensor; 2], aligned: &[usize]) -> Case {
    let aligned = aligned.to_vec();
    let compute = move |inputs: &[ArrayD<f64>]| {
        let a = &inputs[0];
        let b = inputs[1].to_shape(&aligned[..]).expect("the shapes have one size");
        Zip::from(&(a + &b))
            .and_broadcast(a)
            .and_broadcast(&b)
            .map_collect(|_, &a, &b| formula(a, b))
    };
    Case::new(name, inputs, reference(compute))
}

fn arithmetic(a: &[usize], b: &[usize], aligned: &[usize]) -> [Case; 4] {
    ARITHMETIC.map(|(name, formula)| {
        let roles = [OutputGrad(0), Input(0), Input(1), Output(0)];
        let roles = if name == "Div" { &roles[..] } else { &roles[..3] };
        case(name, formula, [uniform(a), uniform_in(b, 1.0, 2.0)], aligned).backward(
            &format!("{name}Gradient"),
            roles,
            &[0, 1],
        )
    })
}

fn numpy() -> Vec<Case> {
    let mut cases = Vec::new();
    for (large, small) in
        [(&[2, 3, 11][..], &[3, 1][..]), (&[4, 9], &[9]), (&[5], &[]), (&[0, 3], &[1, 3])]
    {
        cases.extend(arithmetic(large, small, small).map(|case| case.in_place(0, 0)));
        cases.extend(arithmetic(small, large, large).map(|case| case.in_place(1, 0)));
    }
    for shape in [&[][..], &[3, 7]] {
        cases
            .extend(arithmetic(shape, shape, shape).map(|case| case.in_place(0, 0).in_place(1, 0)));
    }
    cases.extend(arithmetic(&[2, 1, 3, 1], &[4, 1, 5], &[4, 1, 5]));
    cases.extend(arithmetic(&[1], &[1, 1], &[1, 1]));
    let quotient = case("Div", |a, b| a / b, [uniform(&[4, 9]), uniform_in(&[9], 1.0, 2.0)], &[9]);
    cases.push(quotient.backward("DivGradient", &[Input(1), Output(0), OutputGrad(0)], &[0, 1]));
    // Many short rows share a call, and threads start in the middle of one.
    let rows = || uniform(&[6001, 11]);
    cases.push(case("Sub", |a, b| a - b, [rows(), uniform(&[11])], &[11]).in_place(0, 0));
    cases.push(case("Sub", |a, b| a - b, [uniform(&[11]), rows()], &[6001, 11]));
    // Threads start in the middle of a run.
    cases.push(case("Sub", |a, b| a - b, [uniform(&[37, 1, 61]), uniform(&[31, 1])], &[31, 1]));
    cases
}

fn legacy() -> Vec<Case> {
    const A: &[usize] = &[2, 3, 4, 5];
    let mut cases = Vec::new();
    for (b, axis, aligned) in [
        (&[4, 5][..], -1, [1, 1, 4, 5]),
        (&[3, 4], 1, [1, 3, 4, 1]),
        (&[2], 0, [2, 1, 1, 1]),
        (&[1, 4, 1], 1, [1, 1, 4, 1]),
        (&[1; 5], -1, [1; 4]),
    ] {
        let power = case("Pow", f64::powf, [uniform_in(A, 0.5, 2.0), uniform(b)], &aligned);
        let sum = move |inputs: &[ArrayD<f64>]| {
            let repeated = (0..4).rev().filter(|&axis| aligned[axis] == 1);
            let sums = repeated.fold(inputs[0].clone(), |sums, axis| sums.sum_axis(Axis(axis)));
            sums.to_shape(b).expect("the shapes have one size").into_owned()
        };
        let sum = Case::new("SumReduceLike", [uniform(A), uniform(b)], reference(sum));
        let all = arithmetic(A, b, &aligned).into_iter().chain([power, sum]);
        cases.extend(all.map(|case| case.key("broadcast", true).key("axis", axis)));
    }
    let by_letter =
        |case: Case| case.key("broadcast", true).key("axis_str", "H").key("order", "NHWC");
    cases.extend(arithmetic(A, &[3], &[3, 1, 1]).map(by_letter));
    cases
}

fn other_types() -> Vec<Case> {
    use DType::{Bool, F32, F64, I32, I64};
    const COMPARISONS: [(&str, Formula); 6] = [
        ("EQ", |a, b| (a == b).into()),
        ("NE", |a, b| (a != b).into()),
        ("LT", |a, b| (a < b).into()),
        ("LE", |a, b| (a <= b).into()),
        ("GT", |a, b| (a > b).into()),
        ("GE", |a, b| (a >= b).into()),
    ];
    let and: Formula = |a, b| (a as i32 & b as i32).into();
    let or: Formula = |a, b| (a as i32 | b as i32).into();
    let xor: Formula = |a, b| (a as i32 ^ b as i32).into();
    let small = |shape, dtype| converted(&integers::<i32>(shape, 4), dtype, |x| x - 1.0);
    let odd = |shape, dtype| converted(&integers::<i32>(shape, 9), dtype, |x| 2.0 * x - 9.0);

    let mut cases = Vec::new();
    for (a, b) in [(&[4, 9][..], &[4, 9][..]), (&[4, 9], &[4, 1]), (&[4, 1], &[9])] {
        for (functions, dtypes) in [
            (&COMPARISONS[..], &[F32, F64, I32, I64, Bool][..]),
            (&[("And", and), ("Or", or), ("Xor", xor)], &[Bool]),
            (&[("BitwiseAnd", and), ("BitwiseOr", or), ("BitwiseXor", xor)], &[I32, I64, Bool]),
        ] {
            for &(name, formula) in functions {
                cases.extend(
                    dtypes
                        .iter()
                        .map(|&dtype| case(name, formula, [small(a, dtype), small(b, dtype)], b)),
                );
            }
        }
        for (name, formula) in ARITHMETIC {
            cases.extend(
                [F64, I32, I64].map(|dtype| case(name, formula, [odd(a, dtype), odd(b, dtype)], b)),
            );
        }
    }
    cases
}

fn prelu() -> Vec<Case> {
    let placements = [("NCHW", 3, &[3, 1][..]), ("NHWC", 9, &[9]), ("NCHW", 1, &[1])];
    let cases = placements.map(|(order, slopes, aligned)| {
        case(
            "PRelu",
            |x, slope| if x > 0.0 { x } else { slope * x },
            [distinct(&[2, 3, 9]), uniform(&[slopes])],
            aligned,
        )
        .key("order", order)
        .in_place(0, 0)
        .backward(
            "PReluGradient",
            &[Output(0), OutputGrad(0), Input(0), Input(1)],
            &[0, 1],
        )
    });
    cases.into()
}
