use doppio_function_registry::testing::{distinct, uniform};
use doppio_net::WorkspaceExt;
use doppio_proto::OperatorDef;
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

use crate::testing::{Run, floats, tensor, vector};

#[test]
fn gradients_match_finite_differences() {
    let run = |op_type: &str| Run::new(op_type, [distinct(&[3, 2, 2])]);
    for kind in ["Sum", "Mean", "Max", "Min", "L1", "L2"] {
        run(&format!("Reduce{kind}")).arg("axes", [-1, 0]).arg("keepdims", 0).check_gradient(&[0]);
    }
    for kind in ["FrontSum", "FrontMean", "FrontMax", "BackSum", "BackMean", "BackMax"] {
        let op_type = format!("Reduce{kind}");
        run(&op_type).arg("num_reduce_dim", 2).check_gradient(&[0]);
        Run::new(&op_type, [distinct(&[3, 3]), tensor(&[3], [2, 0, 3])]).check_gradient(&[0]);
    }
    run("SumElements").arg("average", 1).check_gradient(&[0]);
    run("LpNorm").check_gradient(&[0]);
}

#[test]
fn integers_are_exact_and_empty_groups_have_a_result() {
    let large = tensor(&[2], [1i64 << 60, 1]);
    let empty = uniform(&[0, 1]);
    let table = [
        (Run::new("ReduceSum", [large]), tensor(&[1], [(1i64 << 60) + 1])),
        (Run::new("ReduceBackMean", [tensor(&[2], [3, 4])]), Tensor::scalar(3)),
        (Run::new("ReduceMax", [empty.clone()]), tensor(&[1, 1], [f32::MIN])),
        (Run::new("ReduceFrontMax", [empty]), tensor(&[1], [0.0f32])),
    ];
    for (run, expected) in table {
        assert_eq!(run.output(), expected);
    }
}

#[test]
fn an_old_gradient_takes_a_shape() {
    let run =
        Run::new("ReduceFrontMeanGradient", [tensor(&[1], [1.0f32]), tensor(&[2], [2i64, 1])]);
    assert_eq!(run.output(), tensor(&[2, 1], [0.5f32, 0.5]));
}

#[test]
fn a_summary_goes_to_the_output_and_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let workspace = Workspace::with_root_folder(folder.path());
    workspace.feed("x", tensor(&[3], [3.0f32, 1.0, 5.0]));
    let op = OperatorDef::new("Summarize", ["x"], ["y"]).with_arg("to_file", 1);
    workspace.run_operator_once(&op).unwrap();
    assert_eq!(workspace.fetch("y").unwrap(), tensor(&[4], [1.0f32, 5.0, 3.0, 2.0]));
    assert_eq!(std::fs::read_to_string(folder.path().join("x.summary")).unwrap(), "1 5 3 2\n");
}

#[test]
fn bad_input_is_explained() {
    let x = || uniform(&[2, 2]);
    let table = [
        (Run::new("ReduceSum", [x()]).arg("axes", [2]), "axis 2 is out of range"),
        (Run::new("ReduceBackSum", [x()]).arg("num_reduce_dim", 3), "at least 3 dimensions"),
        (Run::new("ReduceBackSum", [x(), tensor(&[2], [1, 3])]), "lengths from 0 to 2, found 3"),
        (Run::new("ReduceFrontMax", [x(), tensor(&[1], [1])]), "`x1`: expected 2 elements"),
        (Run::new("ReduceMaxGradient", [x(), x(), x()]), "`x0`: expected 1 elements"),
        (Run::new("TileGradient", [x()]).arg("tiles", 0).arg("axis", 0), "0 equal tiles"),
        (Run::new("LpNorm", [x()]).arg("p", 3), "expected 1 or 2"),
        (Run::new("Summarize", [uniform(&[0])]), "at least one element"),
    ];
    for (run, expected) in table {
        run.fails_with(expected);
    }
}

#[test]
fn totals_grow_from_run_to_run() {
    let decaying = Run::new("Accumulate", [floats([4.0])]).arg("gamma", 0.5);
    assert_eq!(decaying.repeated(3).unwrap(), [floats([7.0])]);
    let x = floats([0.0, 0.25, 0.5, 1.0, 2.0, -1.0]);
    let counting = Run::new("AccumulateHistogram", [x]).arg("num_buckets", 2).with_outputs(2);
    assert_eq!(counting.repeated(2).unwrap(), [vector([1i64, 2, 1, 2]), vector([2i64, 4, 2, 4])]);
}
