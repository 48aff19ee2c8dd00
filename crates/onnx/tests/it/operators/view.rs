use crate::support::*;

#[test]
fn views_change_only_the_shape() {
    let shaped = |shape: &[usize]| tensor(shape, &[1, 2, 3, 4, 5, 6]);
    let x = shaped(&[2, 1, 3]);
    check_node(14, node("y = Reshape(x, sizes)"), &[&x, &vector(&[0i64, -1])], &[&shaped(&[2, 3])]);
    check_node(13, node("y = Flatten(x)").with("axis", 3), &[&x], &[&shaped(&[6, 1])]);
    check_node(13, node("y = Squeeze(x)"), &[&x], &[&shaped(&[2, 3])]);
    check_node(
        11,
        node("y = Unsqueeze(x)").with("axes", vec![-1, 0]),
        &[&x],
        &[&shaped(&[1, 2, 1, 3, 1])],
    );
    check_node(15, node("y = Shape(x)").with("start", -2), &[&x], &[&vector(&[1i64, 3])]);

    for sizes in [[-1i64, -1], [4, -1], [-2, -3], [i64::MAX, 6]] {
        let error = node_refusal(14, node("y = Reshape(x, sizes)"), &[&x, &vector(&sizes)]);
        assert!(error.contains(&format!("{sizes:?}")), "{error}");
    }
}

#[test]
fn a_view_leaves_alone_an_input_that_is_read_later() {
    let nodes = ["a = Relu(x)", "flat = Flatten(a)", "twice = Add(flat, flat)", "y = Add(a, a)"];
    let shaped = |shape: &[usize], value: f32| tensor(shape, &[value; 2]);
    let expected = [&shaped(&[2, 1], 2.0), &shaped(&[2], 2.0)];
    check(&model(13, graph("x", nodes.map(node), "twice, y")), &[&shaped(&[2], 1.0)], &expected);
}
