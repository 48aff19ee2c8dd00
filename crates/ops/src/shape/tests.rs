use doppio_function_registry::testing::uniform;
use doppio_net::__private::differentiate;
use doppio_net::WorkspaceExt;
use doppio_net::gradient::Gradient;
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::{ByteString, Tensor};
use doppio_workspace::Workspace;

use crate::testing::{Run, floats, matrix, tensor, vector, words};

const TWO: &[&str] = &["y0", "y1"];

fn list(values: &[i64]) -> Tensor {
    tensor(&[values.len()], values)
}

fn letters(shape: &[usize], text: &str) -> Tensor {
    tensor(shape, Vec::<ByteString>::from_iter(text.bytes().map(|letter| vec![letter])))
}

#[test]
fn shapes_change_and_elements_stay() {
    let x = uniform(&[2, 1, 6]);
    let run = |op_type| Run::new(op_type, [x.clone()]);
    let table: [(Run, &[usize]); 9] = [
        (run("Copy"), &[2, 1, 6]),
        (run("Reshape").arg("shape", [0, -1, 2]).writing(TWO), &[2, 3, 2]),
        (run("Reshape").arg("shape", [12]).writing(&["x0", "old"]), &[12]),
        (run("Flatten").arg("axis", 0), &[1, 12]),
        (run("Flatten").arg("axis", 3), &[12, 1]),
        (run("FlattenToVec").writing(&["x0"]), &[12]),
        (run("ExpandDims").arg("dims", [4, 0, 0]), &[1, 2, 1, 6, 1]),
        (run("Squeeze").arg("dims", [1]), &[2, 6]),
        (Run::new("ResizeLike", [x.clone(), uniform(&[4, 3])]), &[4, 3]),
    ];
    for (run, shape) in table {
        assert_eq!(run.output(), tensor(shape, x.data::<f32>().unwrap()));
    }
    assert_eq!(run("Shape").arg("axes", [2, 0]).output(), list(&[6, 2]));
    assert_eq!(run("Size").output(), Tensor::scalar(12i64));
    let by_input = Run::new("Reshape", [x, tensor(&[1], [-1])]).writing(TWO);
    assert_eq!(by_input.outputs()[1], tensor(&[3], [2, 1, 6]));
}

#[test]
fn strings_move_like_numbers() {
    let x = letters(&[2, 2], "abcd");
    let joined = Run::new("Concat", [x.clone(), letters(&[2, 1], "xy")]).writing(TWO).outputs();
    assert_eq!(joined, [letters(&[2, 3], "abxcdy"), tensor(&[2], [2, 1])]);
    let parts = Run::new("Split", [x.clone()]).arg("axis", -1).arg("add_axis", 1).writing(TWO);
    assert_eq!(parts.outputs(), [letters(&[2], "ac"), letters(&[2], "bd")]);
    let picked = Run::new("Gather", [x.clone(), list(&[-1, 1, 0])]).output();
    assert_eq!(picked, letters(&[3, 2], "cdcdab"));
    assert_eq!(Run::new("Transpose", [x]).writing(&["x0"]).output(), letters(&[2, 2], "acbd"));
}

#[test]
fn settings_may_change_between_runs() {
    let workspace = Workspace::new();
    workspace.feed("x", tensor(&[2], [1, 2]));
    workspace.feed("tiles", list(&[1]));
    let tile = OperatorDef::new("Tile", ["x", "tiles"], ["y"]).with_arg("axis", 0);
    workspace.create_net(&NetDef::new("net").with_op(tile)).unwrap();
    for tiles in [2, -1, -1, 0, 3, 3] {
        workspace.feed("tiles", list(&[tiles]));
        let found = workspace.run_net("net").and_then(|()| workspace.fetch("y")).ok();
        let expected =
            usize::try_from(tiles).map(|tiles| tensor(&[2 * tiles], [1, 2].repeat(tiles)));
        assert_eq!(found, expected.ok());
    }
}

#[test]
fn gradients_match_finite_differences() {
    let x = || uniform(&[2, 4, 1, 3]);
    let run = |op_type| Run::new(op_type, [x()]);
    let scales = || tensor(&[2], [3.0f32, 1.5]);
    let plain =
        ["Copy", "CopyGPUToCPU", "Alias", "EnsureDense", "Flatten", "NCHW2NHWC", "NHWC2NCHW"];
    let table = [
        run("Reshape").arg("shape", [6, -1]).writing(TWO),
        run("Squeeze").arg("dims", [2]),
        run("ExpandDims").arg("dims", [0]),
        run("Transpose").arg("axes", [1, 3, 2, 0]),
        run("ChannelShuffle").arg("group", 2),
        run("Slice").arg("starts", [0, 1]).arg("ends", [1, -2]),
        Run::new("Slice", [x(), list(&[1]), list(&[-1])]),
        run("Tile").arg("tiles", 2).arg("axis", -1),
        Run::new("Tile", [x(), list(&[3]), list(&[1])]),
        Run::new("Expand", [x(), list(&[2, 1, -1, 2, 3])]),
        run("PadImage").arg("pad", 1).arg("mode", "reflect"),
        Run::new("ResizeNearest", [x(), scales()]),
        Run::new("UpsampleBilinear", [x(), scales()]),
    ];
    plain.map(run).iter().chain(&table).for_each(|run| run.check_gradient(&[0]));
    for stacked in [0, 1] {
        let concat = Run::new("Concat", [x(), x()]).arg("axis", 1).arg("add_axis", stacked);
        concat.writing(TWO).check_gradient(&[0, 1]);
    }
    // The first part has no gradient, and counts as zeros.
    run("Split").arg("split", [1, 3]).writing(TWO).check_gradient_of(1, &[0]);
}

#[test]
fn ensure_dense_turns_a_sparse_gradient_dense() {
    let sparse = Gradient::Sparse { indices: "indices".into(), values: "rows".into() };
    let forward = OperatorDef::new("EnsureDense", ["x"], ["y"]);
    let (ops, gradients) = differentiate(&forward, &[Some(sparse)]).unwrap();
    assert_eq!(
        (ops[0].r#type(), ops[0].input.join(" ")),
        ("SparseToDense", "indices rows x".into())
    );
    assert_eq!(gradients, [Some(Gradient::Dense("x_grad".into()))]);
}

#[test]
fn bad_input_is_explained() {
    let x = || uniform(&[1, 3, 2, 2]);
    let run = |op_type| Run::new(op_type, [x()]);
    let reshape = |shape: &[i64]| run("Reshape").arg("shape", shape).writing(TWO);
    let table = [
        (reshape(&[5, -1]), "numbers of elements differ"),
        (reshape(&[-1, -1]), "only one size"),
        (reshape(&[i64::MAX, 4, -1]), "too many elements"),
        (run("Squeeze").arg("dims", [1]), "size 1 on axis 1"),
        (run("ExpandDims").arg("dims", [5]), "enough dimensions"),
        (run("Flatten").arg("axis", 5), "axis 5 is out of range"),
        (run("Transpose").arg("axes", [0, 0]), "each axis from 0 once"),
        (run("Transpose").arg("axes", [1, 0]), "expected 2 dimensions"),
        (run("ChannelShuffle").arg("group", 2), "a multiple of 2 channels"),
        (run("Split").writing(TWO), "into 2 equal parts"),
        (run("Split").arg("split", [i64::MAX, i64::MAX]).writing(TWO), "into sizes"),
        (
            Run::new("Concat", [x(), uniform(&[3])]).writing(TWO),
            "`x1`: expected float32[1, 3, 2, 2]",
        ),
        (
            Run::new("Concat", [letters(&[1, 1], "a"), tensor(&[1, 1], [7u64])]).writing(TWO),
            "uint64",
        ),
        (run("Slice").arg("starts", [i64::MIN]).arg("ends", [1]), "cannot slice from"),
        (run("Tile").arg("tiles", i64::MAX).arg("axis", 1), "too large"),
        (Run::new("Expand", [x(), list(&[3])]), "cannot broadcast"),
        (Run::new("Expand", [x(), list(&[1 << 40, 1 << 40, 3, 2, 2])]), "too many elements"),
        (run("PadImage").arg("pad", -2), "large enough"),
        (run("ResizeNearest").arg("width_scale", f32::NAN), "must be positive"),
        (run("UpsampleBilinear").arg("width_scale", 1e30f32), "too many elements"),
    ];
    for (run, expected) in table {
        run.fails_with(expected);
    }
}

#[test]
fn the_first_axes_merge_and_divide() {
    let values = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
    let merge = Run::new("MergeDim", [tensor(&[2, 3, 1], values)]);
    assert_eq!(merge.output(), tensor(&[6, 1], values));
    merge.check_gradient(&[0]);
    let prepend = |size: i32| Run::new("PrependDim", [merge.output()]).arg("dim_size", size);
    assert_eq!(prepend(3).output(), tensor(&[3, 2, 1], values));
    prepend(3).check_gradient(&[0]);
    assert!(prepend(4).error().contains("a multiple of 4"));
    assert!(Run::new("MergeDim", [tensor(&[6], values)]).error().contains("two dimensions"));
}

#[test]
fn upsampling_repeats_pixels() {
    let upsample = Run::new("UpsampleNearest", [tensor(&[1, 1, 1, 2], [1.0f32, 2.0])]);
    assert_eq!(upsample.output(), tensor(&[1, 1, 2, 4], [1.0f32, 1.0, 2.0, 2.0].repeat(2)));
    upsample.clone().arg("scale", 3).check_gradient(&[0]);
    assert!(upsample.arg("scale", 0).error().contains("must be positive"));
}

#[test]
fn tiles_repeat_along_every_axis() {
    let x = matrix([[1, 2]]);
    Run::new("NumpyTile", [x.clone(), vector([2i64, 2])]).gives([matrix([[1, 2, 1, 2]; 2])]);
    Run::new("NumpyTile", [x, vector([0, 2])]).gives([tensor::<i32>(&[0, 4], [])]);
    Run::new("NumpyTile", [words(["a"]), vector([2])]).gives([words(["a", "a"])]);
}

#[test]
fn lengths_split_a_tensor() {
    let split = |x, lengths| Run::new("SplitByLengths", [x, lengths]).with_outputs(2);
    let x = matrix([[1, 2, 3], [4, 5, 6]]);
    split(x, vector([1, 1, 0, 1])).gives([matrix([[1, 2], [4, 5]]), matrix([[3], [6]])]);
    let short = split(uniform(&[2, 6]), vector([1, 2]));
    short.fails_with("lengths that fill an axis of 6");
    short.arg("use_scaling_lengths", true).check_gradient_of(1, &[0]);
}

#[test]
fn some_operators_only_pass_tensors_on() {
    let xs = [floats([1.0]), matrix([[2.0f32, 3.0]])];
    let joined = Run::new("UnsafeCoalesce", xs.clone()).writing(&["x0", "x1", "all"]).outputs();
    assert_eq!(joined, [xs[0].clone(), xs[1].clone(), floats([1.0, 2.0, 3.0])]);
    assert_eq!(Run::new("AsyncNetBarrier", xs.clone()).writing(&["x0", "x1"]).outputs(), xs);
    assert_eq!(Run::new("DataCouple", xs.clone()).writing(&["x0"]).outputs(), xs[..1]);
    Run::new("NegateGradient", &xs[..1]).gives([floats([1.0])]);
    let def = doppio_proto::OperatorDef::new("NegateGradient", ["x"], ["y"]);
    let dy = doppio_net::gradient::Gradient::Dense("dy".into());
    let (ops, _) = doppio_net::__private::differentiate(&def, &[Some(dy)]).unwrap();
    assert_eq!(ops[0].r#type(), "Negative");
    Run::new("SumInt", [vector([1, 2]), vector([3, 4])]).gives([vector([4, 6])]);
}
