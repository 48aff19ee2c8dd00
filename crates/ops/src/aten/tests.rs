use doppio_net::find_operator;
use doppio_tensor::Tensor;

use super::CALLS;
use crate::testing::{Run, tensor};

fn call(name: &str, inputs: impl Into<Vec<Tensor>>) -> Run {
    Run::new("ATen", inputs).arg("operator", name)
}

fn floats(shape: &[usize], values: impl AsRef<[f32]>) -> Tensor {
    tensor(shape, values)
}

fn longs(shape: &[usize], values: impl AsRef<[i64]>) -> Tensor {
    tensor(shape, values)
}

fn x() -> Tensor {
    floats(&[2, 3], [1., 5., 2., 7., 0., 7.])
}

#[track_caller]
fn check(cases: impl IntoIterator<Item = (Run, Tensor)>) {
    for (case, (run, expected)) in cases.into_iter().enumerate() {
        assert_eq!(run.output(), expected, "case {case}");
    }
}

#[test]
fn the_documentation_names_every_call() {
    let doc = find_operator("ATen").unwrap().doc();
    for (name, ..) in CALLS {
        assert!(doc.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn arithmetic_broadcasts_and_promotes() {
    let column = || tensor(&[2, 1], [1, 2]);
    check([
        (call("add", [x(), column()]).arg("alpha", 2), floats(&[2, 3], [3., 7., 4., 11., 4., 11.])),
        (call("sub", [column()]).arg("other", 3), tensor(&[2, 1], [-2, -1])),
        (call("mul", [column()]).arg("other", 0.5), floats(&[2, 1], [0.5, 1.])),
        (call("pow", [column()]).arg("exponent", 3), tensor(&[2, 1], [1, 8])),
        (call("max", [x(), column()]), floats(&[2, 3], [1., 5., 2., 7., 2., 7.])),
        (call("type_as", [column(), x()]), floats(&[2, 1], [1., 2.])),
        (call("sum", [column()]), longs(&[], [3])),
        (call("sum", [x()]).arg("dim", [-1]).arg("keepdim", 1), floats(&[2, 1], [8., 14.])),
        (call("div", [column()]).arg("other", 4), floats(&[2, 1], [0.25, 0.5])),
        (call("cumprod", [x()]).arg("dim", 1), floats(&[2, 3], [1., 5., 10., 7., 0., 0.])),
        (call("cumsum", [x()]).arg("dim", 1), floats(&[2, 3], [1., 6., 8., 7., 7., 14.])),
    ]);
}

#[test]
fn ordering_prefers_the_first_of_equals() {
    let both = |run: Run| run.writing(&["values", "indices"]).outputs();
    let max = both(call("max", [x()]).arg("dim", 1));
    assert_eq!(max, [floats(&[2], [5., 7.]), longs(&[2], [1, 0])]);
    let sorted = both(call("sort", [x()]).arg("descending", 1));
    assert_eq!(sorted[0], floats(&[2, 3], [5., 2., 1., 7., 7., 0.]));
    assert_eq!(sorted[1], longs(&[2, 3], [1, 2, 0, 0, 2, 1]));
    let unique = both(call("_unique", [x()]).arg("return_inverse", 1));
    assert_eq!(unique, [floats(&[5], [0., 1., 2., 5., 7.]), longs(&[2, 3], [1, 3, 2, 4, 0, 4])]);
    let counted = call("_unique2", [x()]).arg("return_counts", 1).writing(&["a", "b", "counts"]);
    assert_eq!(counted.outputs()[2], longs(&[5], [1, 1, 1, 1, 2]));
    check([
        (call("min", [x()]), floats(&[], [0.])),
        (call("argmax", [x()]).arg("dim", 0).arg("keepdim", 1), longs(&[1, 3], [1, 0, 1])),
        (call("argmin", [floats(&[3], [-1., -2., 0.])]), longs(&[], [1])),
        (call("argmin", [floats(&[3], [-1., f32::NAN, 0.])]), longs(&[], [1])),
    ]);
}

#[test]
fn selections_are_read_and_written() {
    let mask = || tensor(&[2, 3], [1u8, 0, 0, 0, 1, 1]);
    let ends = || longs(&[2], [-1, 0]);
    let each_row = || longs(&[2, 1], [2, 1]);
    let nine = || floats(&[], [9.]);
    let matrix = |values| floats(&[2, 3], values);
    check([
        (call("index", [x(), mask()]), floats(&[3], [1., 0., 7.])),
        (call("index", [x(), ends()]), matrix([7., 0., 7., 1., 5., 2.])),
        (call("index", [x(), ends(), each_row()]), floats(&[2, 2], [7., 2., 0., 5.])),
        (call("index_put", [x(), mask(), nine()]), matrix([9., 5., 2., 7., 9., 9.])),
        (
            call("index_put", [x(), longs(&[2], [0, 0]), nine()]).arg("accumulate", 1),
            matrix([19., 23., 20., 7., 0., 7.]),
        ),
        (call("index_select", [x(), ends()]).arg("dim", 1), floats(&[2, 2], [2., 1., 7., 7.])),
        (call("index_copy", [x(), ends(), x()]).arg("dim", 0), matrix([7., 0., 7., 1., 5., 2.])),
        (
            call("index_fill", [x(), ends()]).arg("dim", 1).arg("value", 9),
            matrix([9., 5., 9., 9., 0., 9.]),
        ),
        (call("index_add", [x(), ends(), x()]).arg("dim", 0), matrix([8., 5., 9., 8., 5., 9.])),
        (
            call("scatter_add", [x(), each_row(), x()]).arg("dim", 1),
            matrix([1., 5., 3., 7., 7., 7.]),
        ),
        (call("gather", [x(), each_row()]).arg("dim", 1), floats(&[2, 1], [2., 0.])),
        (call("scatter", [x(), each_row(), x()]).arg("dim", 1), matrix([1., 5., 1., 7., 7., 7.])),
        (
            call("transpose", [x()]).arg("dim0", 0).arg("dim1", -1),
            floats(&[3, 2], [1., 7., 5., 0., 2., 7.]),
        ),
        (
            call("unfold", [x()]).arg("dimension", 1).arg("size", 2).arg("step", 1),
            floats(&[2, 2, 2], [1., 5., 5., 2., 7., 0., 0., 7.]),
        ),
    ]);
}

#[test]
fn layers_follow_their_formulas() {
    let pairs = |shape| floats(shape, [1., 3., 8., 4.]);
    let affine = |name, x| call(name, [x, floats(&[2], [2., 3.]), floats(&[2], [0., 1.])]);
    let sides = || floats(&[2, 2], [3., 4., 0., 2.]);
    let bags = || call("embedding_bag", [x(), longs(&[3], [0, 1, 1]), longs(&[3], [0, 2, 2])]);
    let pooled = |first: [f32; 3]| floats(&[3, 3], [first, [0.; 3], [7., 0., 7.]].concat());
    check([
        (
            affine("layer_norm", pairs(&[2, 2])).arg("normalized_shape", [2]).arg("eps", 0.0),
            floats(&[2, 2], [-2., 4., 2., -2.]),
        ),
        (
            affine("group_norm", pairs(&[1, 2, 2])).arg("num_groups", 2).arg("eps", 0.0),
            floats(&[1, 2, 2], [-2., 2., 4., -2.]),
        ),
        (call("cosine_similarity", [sides(), floats(&[2], [1., 0.])]), floats(&[2], [0.6, 0.])),
        (
            call("_weight_norm", [sides(), floats(&[2, 1], [10., 1.])]),
            floats(&[2, 2], [6., 8., 0., 1.]),
        ),
        (
            call("conv_tbc", [pairs(&[2, 1, 2]), pairs(&[2, 2, 1]), floats(&[1], [1.])])
                .arg("pad", 1),
            floats(&[3, 1, 1], [21., 91., 21.]),
        ),
        (bags(), pooled([8., 5., 9.])),
        (bags().arg("mode", 1), pooled([4., 2.5, 4.5])),
        (bags().arg("mode", 2), pooled([7., 5., 7.])),
        (bags().arg("padding_idx", 0), pooled([7., 0., 7.])),
    ]);
}

#[test]
fn masks_broadcast_and_axes_turn() {
    let mask = || tensor(&[3], [true, false, true]);
    let like_x = |values| floats(&[2, 3], values);
    check([
        (call("masked_select", [x(), mask()]), floats(&[4], [1., 2., 7., 7.])),
        (call("masked_fill", [x(), mask()]).arg("value", 9), like_x([9., 5., 9., 9., 0., 9.])),
        (call("triu", [x()]).arg("diagonal", 1), like_x([0., 5., 2., 0., 0., 7.])),
        (call("tril", [x()]), like_x([1., 0., 0., 7., 0., 0.])),
        (call("flip", [x()]).arg("dims", [0, -1]), like_x([7., 0., 7., 2., 5., 1.])),
        (call("roll", [x()]).arg("shifts", [1]), like_x([7., 1., 5., 2., 7., 0.])),
        (
            call("roll", [x()]).arg("shifts", [-1]).arg("dims", [1]),
            like_x([5., 2., 1., 0., 7., 7.]),
        ),
    ]);
}

#[test]
fn errors_name_their_cause() {
    let cases = [
        (call("fft", [x()]), "`fft` is not supported"),
        (call("sum", [x()]).arg("dtype", 6), "with the argument `dtype`"),
        (call("index", [x(), longs(&[1], [2])]), "index 2 is out of range"),
        (call("max", [floats(&[0], [])]), "at least one element"),
        (call("add", [x(), floats(&[2], [1., 2.])]), "do not broadcast"),
        (call("embedding_bag", [x(), longs(&[1], [0]), longs(&[2], [0, 2])]), "offsets must rise"),
        (call("sum", [x()]).writing(&["a", "b"]), "outputs"),
    ];
    for (run, expected) in cases {
        run.fails_with(expected);
    }
}
