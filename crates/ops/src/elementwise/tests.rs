use doppio_function_registry::testing::{distinct, uniform, uniform_in};
use doppio_net::__private::differentiate;
use doppio_net::WorkspaceExt;
use doppio_net::gradient::Gradient;
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::{ByteString, Tensor};
use doppio_workspace::Workspace;

use crate::testing::{Run, tensor};

#[test]
fn unary_gradients_match_finite_differences() {
    let anywhere = "Abs Atan Clip Cos Cosh Cube Elu Erf Exp Gelu HardSigmoid LeakyRelu Mish \
        NanCheck Negative Relu ReluN Scale Selu Sigmoid Sin Sinh Softplus Softsign Sqr Swish \
        Tanh ThresholdedRelu";
    for op in anywhere.split(' ') {
        Run::new(op, [distinct(&[5, 9])]).arg("scale", 1.5).arg("max", 0.5).check_gradient(&[0]);
    }
    for op in "Acos Asin Cbrt Log Log1p Logit Reciprocal Rsqrt Sqrt Tan".split(' ') {
        Run::new(op, [uniform_in(&[5, 9], 0.3, 0.8)]).check_gradient(&[0]);
    }
    for exponent in [0.0, 1.0, 2.5, -1.0] {
        let run = Run::new("Pow", [uniform_in(&[7], 0.5, 2.0)]).arg("exponent", exponent);
        run.check_gradient(&[0]);
        run.writing(&["x0"]).check_gradient(&[0]);
    }
    Run::new("Cast", [uniform(&[7])]).arg("to", "float").arg("from_type", 1).check_gradient(&[0]);
    Run::new("Dropout", [uniform(&[7])]).arg("is_test", 1).check_gradient(&[0]);
}

#[test]
fn gradients_of_several_inputs_match_finite_differences() {
    let positive = |shape| uniform_in(shape, 0.5, 2.0);
    for op in ["Add", "Sub", "Mul", "Div", "Pow"] {
        let b: &[usize] = if op == "Pow" { &[2, 3, 4] } else { &[3, 1] };
        Run::new(op, [positive(&[2, 3, 4]), positive(b)]).check_gradient(&[0, 1]);
        let legacy =
            Run::new(op, [positive(&[2, 3, 4]), positive(&[3])]).arg("broadcast", 1).arg("axis", 1);
        legacy.check_gradient(&[0, 1]);
    }
    for op in ["Sum", "Mean", "Max", "Min"] {
        let inputs =
            [[1.0f32, 5.0, 3.0], [2.0, 4.0, 9.0], [3.0, 0.0, 6.0]].map(|x| tensor(&[3], x));
        Run::new(op, inputs).check_gradient(&[0, 1, 2]);
    }
    let weighted = Run::new("WeightedSum", [&[5][..], &[1], &[5], &[1]].map(uniform));
    weighted.check_gradient(&[0, 2]);
    weighted.arg("grad_on_w", 1).check_gradient(&[0, 1, 2, 3]);
    Run::new("PRelu", [distinct(&[2, 3, 4]), uniform(&[3])]).check_gradient(&[0, 1]);
}

#[test]
fn no_gradient_overwrites_the_one_that_it_is_given() {
    for op in ["Sqr", "Sqrt", "Exp", "Log", "Negative", "Scale"] {
        let forward = OperatorDef::new(op, ["x"], ["y"]);
        let (ops, _) = differentiate(&forward, &[Some(Gradient::Dense("dy".into()))]).unwrap();
        assert!(ops.iter().all(|op| op.output == ["x_grad"]), "{op}");
    }
}

#[test]
fn a_gradient_that_needs_an_overwritten_input_is_refused() {
    for op in ["Sin", "Gelu", "Swish", "Log", "Sqr", "Pow", "PRelu"] {
        let inputs = if op.starts_with('P') { &["x", "w"][..] } else { &["x"] };
        let forward = OperatorDef::new(op, inputs, ["x"]);
        let error = differentiate(&forward, &[Some(Gradient::Dense("dy".into()))]).unwrap_err();
        assert!(format!("{error:#}").contains("needs `x`"), "{error:#}");
    }
}

#[test]
fn integers_wrap() {
    let run = |op, a: i32, b: i32| {
        Run::new(op, [a, b].map(Tensor::scalar)).output().item::<i32>().unwrap()
    };
    assert_eq!(run("Add", i32::MAX, 1), i32::MIN);
    assert_eq!(run("Div", i32::MIN, -1), i32::MIN);
    let lowest = Tensor::scalar(i64::MIN);
    assert_eq!(Run::new("Negative", [lowest.clone()]).output(), lowest);
    assert_eq!(Run::new("Mod", [lowest]).arg("divisor", -1).output(), Tensor::scalar(0i64));
    assert_eq!(
        Run::new("Cast", [Tensor::scalar(300)]).arg("to", "uint8").output(),
        Tensor::scalar(44u8)
    );
}

#[test]
fn edges_follow_caffe2() {
    let edges = || [tensor(&[3], [f32::NEG_INFINITY, -0.0, 4.0])];
    let power = |exponent: f32| Run::new("Pow", edges()).arg("exponent", exponent);
    let reshaped = Run::new("SeluGradient", [tensor(&[1, 1], [1f32]), tensor(&[1], [1f32])]);
    for (run, expected) in [
        (power(0.5), tensor(&[3], [f32::INFINITY, 0.0, 2.0])),
        (power(-0.5), tensor(&[3], [0.0, f32::INFINITY, 0.5])),
        (Run::new("Clip", edges()).arg("min", 2).arg("max", 1), tensor(&[3], [1f32; 3])),
        (Run::new("IsNaN", [tensor(&[2], [f32::NAN, 0.0])]), tensor(&[2], [1u8, 0])),
        (reshaped.arg("scale", 2).writing(&["x1"]), tensor(&[1, 1], [2f32])),
    ] {
        assert_eq!(run.output(), expected);
    }
}

#[test]
fn bad_input_is_named() {
    let add = |a, b| Run::new("Add", [uniform(a), uniform(b)]);
    let legacy = |a, b| add(a, b).arg("broadcast", 1);
    let training = Run::new("Dropout", [uniform(&[2])]).arg("is_test", 0);
    let zero_divisor = Run::new("Div", [tensor(&[2], [1, 2]), tensor(&[2], [1, 0])]);
    for (run, message) in [
        (
            Run::new("Clip", [Tensor::scalar(1.0f64)]),
            "`x0`: expected float32, found float64 (NumPy's",
        ),
        (
            add(&[2, 3], &[2]),
            "`x1`: expected a shape that broadcasts with [2, 3], found float32[2]",
        ),
        (add(&[3], &[2, 3]).writing(&["x0"]), "`x0`: cannot be overwritten in place"),
        (legacy(&[2, 3], &[2]), "expected the last dimensions of [2, 3]"),
        (legacy(&[3], &[2, 3]), "expected the last dimensions of [3]"),
        (
            legacy(&[2, 3], &[3]).arg("axis", i64::MAX),
            "expected the dimensions of [2, 3] from axis",
        ),
        (legacy(&[2, 3], &[3]).arg("axis", -2), "`axis`: expected a non-negative integer"),
        (legacy(&[2, 3], &[3]).arg("axis_str", "X"), "expected a letter of \"NCHW\""),
        (zero_divisor.clone(), "`x1`: integer division by zero"),
        (zero_divisor.writing(&["x1"]), "`x1`: integer division by zero"),
        (Run::new("Mod", [Tensor::scalar(1)]).arg("divisor", 0), "`divisor` must not be 0"),
        (Run::new("Sum", [uniform(&[2]), uniform(&[3])]), "`x1`: expected shape [2]"),
        (Run::new("WeightedSum", [&[2][..], &[1], &[2]].map(uniform)), "the last has none"),
        (Run::new("PRelu", [uniform(&[2, 3]), uniform(&[2])]), "`x1`: expected 3 elements"),
        (
            Run::new("Cast", [uniform(&[2])]).arg("to", 99),
            "expected the data type of a tensor, found 99",
        ),
        (Run::new("Dropout", [uniform(&[2])]), "argument `is_test` is missing"),
        (training.clone(), "expected a blob for the mask"),
        (training.arg("ratio", 1).writing(&["y", "mask"]), "`ratio`: expected"),
        (Run::new("NanCheck", [tensor(&[2], [0.0, f32::NAN])]), "found NaN at index 1"),
        (
            Run::new("EnforceFinite", [Tensor::scalar(f64::INFINITY)]).writing(&[]),
            "found inf at index 0",
        ),
    ] {
        run.fails_with(message);
    }
}

#[test]
fn strings_are_chosen_passed_on_and_made() {
    let strings = |values: [&str; 4]| tensor(&[2, 2], values.map(ByteString::from));
    let a = strings(["a", "b", "c", "d"]);
    let b = strings(["A", "B", "C", "D"]);
    let each =
        Run::new("Where", [tensor(&[2, 2], [true, false, false, true]), a.clone(), b.clone()]);
    assert_eq!(each.output(), strings(["a", "B", "C", "d"]));
    let rows =
        Run::new("Where", [tensor(&[2], [false, true]), a.clone(), b]).arg("broadcast_on_rows", 1);
    assert_eq!(rows.output(), strings(["A", "B", "c", "d"]));
    for op in ["Sum", "StopGradient"] {
        assert_eq!(Run::new(op, [a.clone()]).output(), a);
    }
    let cast = Run::new("Cast", [tensor(&[2, 2], [1.5, -2.0, f32::NAN, f32::INFINITY])])
        .arg("to", "string");
    assert_eq!(cast.output(), strings(["1.500000", "-2.000000", "nan", "inf"]));
}

#[test]
fn dropout_keeps_its_share_with_a_new_mask_each_run_that_the_seed_repeats() {
    let masks = |random_seed| {
        let workspace = Workspace::new();
        workspace.feed("x", tensor(&[10_000], [1.0f32; 10_000]));
        let mut op = OperatorDef::new("Dropout", ["x"], ["y", "mask"])
            .with_arg("ratio", 0.75)
            .with_arg("is_test", 0);
        op.device_option.get_or_insert_default().random_seed = random_seed;
        let net = NetDef::new("net").with_op(op);
        workspace.create_net(&net).unwrap();
        [(); 2].map(|()| {
            workspace.run_net("net").unwrap();
            let mean = workspace.fetch("y").unwrap().view::<f32>().unwrap().mean().unwrap();
            assert!((mean - 1.0).abs() < 0.15, "{mean}");
            workspace.fetch("mask").unwrap()
        })
    };
    let [first, second] = masks(Some(1));
    assert_ne!(first, second);
    assert_eq!([first, second], masks(Some(1)));
    assert_ne!(masks(None), masks(None));
}

#[test]
fn rows_are_chosen_by_condition() {
    let a = tensor(&[2, 2], [1, 2, 3, 4]);
    let b = tensor(&[2, 2], [5, 6, 7, 8]);
    let choose = |condition| Run::new("Conditional", [condition, a.clone(), b.clone()]);
    assert_eq!(choose(tensor(&[2], [false, true])).output(), tensor(&[2, 2], [5, 6, 3, 4]));
    assert!(choose(tensor(&[1], [true])).error().contains("expected 1 rows"));
}
