use doppio_tensor::{DType, Tensor};

use crate::support::*;

#[test]
fn strings_and_complex_numbers_move_as_others_do() {
    let x = strings(&[2, 2], &["a", "b", "c", "d"]);
    check_node(13, node("y = Transpose(x)"), &[&x], &[&strings(&[2, 2], &["a", "c", "b", "d"])]);
    let last = node("y = Gather(x, at)").with("axis", 1);
    check_node(13, last, &[&x, &Tensor::scalar(-1i64)], &[&strings(&[2], &["b", "d"])]);
    let inputs = [&strings(&[1], &["a"]), &strings(&[2], &["b", "c"])];
    check_node(
        13,
        node("y = Concat(a, b)").with("axis", 0),
        &inputs,
        &[&strings(&[3], &["a", "b", "c"])],
    );

    let complex = |parts: [u8; 4]| {
        let mut tensor = Tensor::zeros(DType::Complex128, &[2, 2]).unwrap();
        tensor
            .bytes_mut()
            .unwrap()
            .chunks_mut(16)
            .zip(parts)
            .for_each(|(bytes, part)| bytes.fill(part));
        tensor
    };
    check_node(13, node("y = Transpose(x)"), &[&complex([1, 2, 3, 4])], &[&complex([1, 3, 2, 4])]);
}

#[test]
fn non_zero_has_a_column_for_each_find() {
    let x = tensor(&[2, 2], &[0.5f32, 0.0, -0.0, f32::NAN]);
    check_node(13, node("y = NonZero(x)"), &[&x], &[&tensor(&[2, 2], &[0i64, 1, 0, 1])]);
    check_node(13, node("y = NonZero(x)"), &[&vector(&[0u8])], &[&tensor::<i64>(&[1, 0], &[])]);
}

fn list(integers: &[i64]) -> Tensor {
    vector(integers)
}

#[test]
fn slices_limit_their_bounds_and_run_either_way() {
    let x = vector(&[0i64, 1, 2, 3, 4]);
    let cases: [([i64; 3], &[i64]); 8] = [
        ([1, 4, 2], &[1, 3]),
        ([-2, i64::MAX, 1], &[3, 4]),
        ([i64::MAX, i64::MIN, -2], &[4, 2, 0]),
        ([1, i64::MAX, -1], &[1, 0]),
        ([i64::MIN, 9, i64::MAX], &[0]),
        ([4, -9, i64::MIN], &[4]),
        ([3, 1, 1], &[]),
        ([7, 9, 1], &[]),
    ];
    for (bounds, expected) in cases {
        let [start, end, step] = bounds.map(|bound| list(&[bound]));
        let inputs = [&x, &start, &end, &list(&[-1]), &step];
        check_node(13, node("y = Slice(x, start, end, axes, step)"), &inputs, &[&list(expected)]);
    }
    let old = node("y = Slice(x)")
        .with("starts", vec![1i64])
        .with("ends", vec![9i64])
        .with("axes", vec![1i64]);
    check_node(
        9,
        old,
        &[&strings(&[2, 2], &["a", "b", "c", "d"])],
        &[&strings(&[2, 1], &["b", "d"])],
    );
}

#[test]
fn a_negative_margin_crops_before_the_other_is_filled() {
    let x = tensor(&[1, 4], &[1u8, 2, 3, 4]);
    let cases = [
        ("constant", [2, 3, 4, 0, 0, 0, 0]),
        ("edge", [2, 3, 4, 4, 4, 4, 4]),
        ("reflect", [2, 3, 4, 3, 2, 3, 4]),
        ("wrap", [2, 3, 4, 2, 3, 4, 2u8]),
    ];
    for (mode, expected) in cases {
        let pad = node("y = Pad(x, pads)").with("mode", mode);
        check_node(19, pad, &[&x, &list(&[0, -1, 0, 4])], &[&tensor(&[1, 7], &expected)]);
    }
    let old = node("y = Pad(x)").with("pads", vec![1i64, 1]).with("value", 0.5f32);
    check_node(7, old, &[&vector::<f32>(&[])], &[&vector(&[0.5f32, 0.5])]);
}

#[test]
fn parts_and_copies_may_be_empty() {
    let x = strings(&[1, 3], &["a", "b", "c"]);
    let none = strings(&[1, 0], &[]);
    let old = node("p, q = Split(x)").with("axis", -1).with("split", vec![0i64, 3]);
    check_node(11, old, &[&x], &[&none, &x]);
    let uneven = node("p, q = Split(x)").with("axis", 1).with("num_outputs", 2);
    check_node(18, uneven, &[&x], &[&strings(&[1, 2], &["a", "b"]), &strings(&[1, 1], &["c"])]);
    check_node(13, node("y = Tile(x, counts)"), &[&x, &list(&[1, 0])], &[&none]);
    check_node(13, node("y = Expand(x, sizes)"), &[&x, &list(&[0, 1])], &[&strings(&[0, 3], &[])]);
    let inputs = [&list(&[]), &tensor::<i64>(&[2, 0], &[])];
    check_node(13, node("y = Gather(x, at)"), &inputs, &[inputs[1]]);
}

#[test]
fn scattering_leaves_an_input_that_is_still_needed_alone() {
    let nodes = [node("y = ScatterND(x, at, new)").with("reduction", "add"), node("z = Sub(y, x)")];
    let inputs = [&list(&[1, 2, 3]), &tensor(&[3, 1], &[-1i64, 0, 2]), &list(&[10, 20, 30])];
    check(&model(18, graph("x, at, new", nodes, "z")), &inputs, &[&list(&[20, 0, 40])]);
}

#[test]
fn a_scattered_mean_counts_the_old_value_and_rounds_down() {
    let mean = node("y = ScatterND(x, at, new)").with("reduction", "mean");
    let x = tensor(&[2, 2], &[1i8, -1, 127, 0]);
    let inputs = [&x, &tensor(&[2, 1], &[1i64, 1]), &tensor(&[2, 2], &[127i8, -1, 127, 0])];
    check_node(29, mean, &inputs, &[&tensor(&[2, 2], &[1i8, -1, 127, -1])]);
}

#[test]
fn blocks_of_pixels_come_back_from_the_channels() {
    let x = tensor(&[1, 2, 2, 4], &Vec::from_iter(0..16i32));
    for mode in ["DCR", "CRD"] {
        let nodes = ["deep = SpaceToDepth(x)", "y = DepthToSpace(deep)"];
        let nodes = nodes.map(|line| node(line).with("blocksize", 2).with("mode", mode));
        check(&model(28, graph("x", nodes, "y")), &[&x], &[&x]);
    }
}

#[test]
fn bad_positions_are_refused() {
    let x = tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]);
    let one = list(&[1]);
    let cases: [(_, &[&Tensor], _); 11] = [
        ("y = Slice(x, a, b, c, d)", &[&x, &one, &one, &one, &list(&[0])], "a step must not be 0"),
        ("y = Slice(x, a, b)", &[&x, &one, &list(&[1, 1])], "input 2: expected 1 elements"),
        ("p, q = Split(x, sizes)", &[&x, &list(&[1, i64::MAX])], "cannot split axis 0"),
        ("y = Expand(x, sizes)", &[&x, &list(&[3])], "cannot expand float32[2, 2] to [3]"),
        ("y = Tile(x, counts)", &[&x, &list(&[i64::MAX, 2])], "too many elements"),
        ("y = Pad(x, pads)", &[&x, &list(&[i64::MIN, 0, 0, 0])], "cannot have the margins"),
        ("y = GatherND(x, at)", &[&x, &list(&[0, -3])], "index -3 is out of range"),
        ("y = GatherElements(x, at)", &[&x, &tensor(&[1, 3], &[0i64; 3])], "do not lie within"),
        ("y = ScatterND(x, at, new)", &[&x, &one, &x], "input 2: expected shape [2]"),
        ("y = Compress(x, flags)", &[&x, &vector(&[true; 5])], "flag 4 is set"),
        ("y = ReverseSequence(x, lengths)", &[&x, &list(&[1, 3])], "lengths of at most 2"),
    ];
    for (line, inputs, expected) in cases {
        let error = node_refusal(18, node(line), inputs);
        assert!(error.contains(expected), "{line}: {error}");
    }
}
