use doppio_proto::OperatorDef;
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

use crate::testing::{Run, assert_fails, tensor};

fn schedule(policy: &str, iteration: i64) -> Run {
    Run::new("LearningRate", [Tensor::scalar(iteration)]).arg("base_lr", 2.0).arg("policy", policy)
}

#[test]
fn every_policy_follows_its_curve() {
    type Curve<'a> = (&'a str, &'a [(&'a str, i64)], &'a [(i64, f32)]);
    const WARM_UP: [(&str, i64); 2] =
        [("constant_warmup_num_iter", 2), ("linear_warmup_num_iter", 9)];
    let curves: [Curve; 18] = [
        ("fixed", &[], &[(7, 1.0)]),
        ("step", &[("stepsize", 4), ("gamma", 3)], &[(3, 1.0), (4, 3.0), (9, 9.0)]),
        ("exp", &[("gamma", 2)], &[(3, 8.0)]),
        ("inv", &[("gamma", 1), ("power", 2)], &[(3, 0.0625)]),
        ("poly", &[("max_iter", 4), ("power", 2)], &[(1, 0.5625), (4, 0.0)]),
        ("alter", &[("active_period", 2), ("inactive_period", 1)], &[(1, 1.0), (2, 0.0), (3, 1.0)]),
        (
            "alter",
            &[("active_period", 2), ("inactive_period", 1), ("active_first", 0)],
            &[(0, 0.0), (1, 1.0)],
        ),
        ("gate", &[("num_iter", 3), ("multiplier_2", 5)], &[(2, 1.0), (3, 5.0)]),
        (
            "slope",
            &[("num_iter_1", 2), ("num_iter_2", 6), ("multiplier_1", 8)],
            &[(1, 8.0), (3, 6.0), (9, 0.0)],
        ),
        ("hill", &[("num_iter", 4), ("gamma", 1), ("power", 1)], &[(1, 0.25), (4, 1.0), (5, 0.5)]),
        ("linearWarmup", &[("num_iter", 4)], &[(1, 0.25), (9, 1.0)]),
        ("constantWarmup", &[("num_iter", 4)], &[(3, 0.5), (4, 1.0)]),
        (
            "pieceWarmup",
            &[("n1", 2), ("n2", 4), ("m2", 2), ("m3", 3)],
            &[(1, 0.5), (3, 2.0), (4, 3.0)],
        ),
        (
            "cyclical",
            &[("stepsize", 2), ("max_lr", 6), ("decay", 2)],
            &[(1, 2.0), (4, 1.0), (6, 5.0)],
        ),
        ("cosine", &[("period", 2), ("t_mult", 2)], &[(0, 0.5), (1, 0.3), (4, 0.297)]),
        ("constantThenLinearWarmup", &WARM_UP, &[(1, 0.1), (5, 0.4), (20, 1.0)]),
        ("compositeCosine", &WARM_UP, &[(5, 0.4), (36, 0.3), (61, 0.495)]),
        ("compositeCyclical", &WARM_UP, &[(5, 0.4), (1_000_011, 0.025)]),
    ];
    for (policy, keys, points) in curves {
        for &(iteration, factor) in points {
            let run = keys
                .iter()
                .fold(schedule(policy, iteration), |run, &(key, value)| run.arg(key, value));
            let rate: f32 = run.output().item().unwrap();
            assert!((rate - 2.0 * factor).abs() < 1e-6, "{policy} at {iteration} gives {rate}");
        }
    }
}

#[test]
fn a_composite_policy_changes_after_the_last_iteration_of_a_part() {
    let rates = [0, 2, 3, 10].map(|iteration| {
        let run = schedule("composite", iteration)
            .arg("sub_policy_num_iters", vec![2i64, 1])
            .arg("sub_policy_0_policy", "fixed")
            .arg("sub_policy_0_lr_scale", 0.5)
            .arg("sub_policy_1_policy", "exp")
            .arg("sub_policy_1_gamma", 2.0);
        run.output().item::<f32>().unwrap()
    });
    assert_eq!(rates, [1.0, 1.0, 16.0, 2048.0]);
}

#[test]
fn bad_policies_and_shapes_are_named() {
    let pair = || tensor(&[2], [1.0f32, 2.0]);
    let cases = [
        (schedule("steps", 0), "there is no policy \"steps\""),
        (schedule("step", 0).arg("stepsize", 0), "`stepsize`: expected a positive number"),
        (
            Run::new("MomentumSGD", [pair(), pair(), pair()]).writing(&["x0", "x1"]),
            "`x2`: expected 1 elements",
        ),
    ];
    for (run, expected) in cases {
        run.fails_with(expected);
    }
}

#[test]
fn a_stray_index_leaves_every_row_as_it_was() {
    let workspace = Workspace::new();
    let ones = tensor(&[2], [1.0f32; 2]);
    for name in ["w", "m", "g"] {
        workspace.feed(name, ones.clone());
    }
    workspace.feed("indices", tensor(&[2], [0, 2]));
    workspace.feed("rate", Tensor::scalar(1.0f32));
    let step = OperatorDef::new("SparseAdagrad", ["w", "m", "indices", "g", "rate"], ["w", "m"]);
    assert_fails(&workspace, &step, "`indices`: element 1 is 2, which is out of range for 2 rows");
    assert_eq!(
        [workspace.fetch("w").unwrap(), workspace.fetch("m").unwrap()],
        [ones.clone(), ones]
    );
}

#[test]
fn a_moment_may_start_as_integer_zeros_and_no_other_integers() {
    // Each optimizer's inputs, and the inputs that its outputs may overwrite.
    let optimizers: [(&str, &str, &[&str]); 11] = [
        ("MomentumSGD", "g m rate", &["x0", "x1"]),
        ("MomentumSGDUpdate", "g m rate w", &["x0", "x1", "x3"]),
        ("SparseMomentumSGDUpdate", "g m rate w indices", &["x0", "x1", "x3"]),
        ("Adagrad", "w m g rate", &["x0", "x1"]),
        ("SparseAdagrad", "w m indices g rate", &["x0", "x1"]),
        ("RowWiseSparseAdagrad", "w m indices g rate", &["x0", "x1"]),
        ("Adam", "w m m g rate iteration", &["x0", "x1", "x2"]),
        ("SparseAdam", "w m m indices g rate iteration", &["x0", "x1", "x2"]),
        ("Adadelta", "w m m g rate", &["x0", "x1", "x2"]),
        ("SparseAdadelta", "w m m indices g rate", &["x0", "x1", "x2"]),
        ("RmsProp", "g m m rate", &["x0", "x1", "x2"]),
    ];
    for (op_type, inputs, in_place) in optimizers {
        for outputs in [in_place, &["y0", "y1", "y2"][..in_place.len()]] {
            let step = |moment: Tensor| {
                let input = |name| match name {
                    "m" => moment.clone(),
                    "rate" => Tensor::scalar(-0.1f32),
                    "indices" => tensor(&[2], [1, 0]),
                    "iteration" => Tensor::scalar(3i64),
                    _ => tensor(&[2, 1], [1.0f32, 2.0]),
                };
                Run::new(op_type, Vec::from_iter(inputs.split(' ').map(input))).writing(outputs)
            };
            let expected = step(tensor(&[2, 1], [0.0f32; 2])).outputs();
            assert_eq!(step(tensor(&[2, 1], [0i64; 2])).outputs(), expected, "{op_type}");
            assert_eq!(step(tensor(&[2, 1], [0i32; 2])).outputs(), expected, "{op_type}");
            let error = step(tensor(&[2, 1], [0i64, 1])).error();
            assert!(
                error.contains("`x1`: expected a moment of float32, or of integers"),
                "{error}"
            );
        }
    }
}
