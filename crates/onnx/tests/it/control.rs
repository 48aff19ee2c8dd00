//! Branches, loops and sequences.

use doppio_net::{CancelToken, Cancelled};
use doppio_tensor::Tensor;

use crate::support::*;

#[test]
fn a_branch_reads_the_values_around_it() {
    let choice = node("y = If(flag)")
        .with("then_branch", graph("", [node("twice = Add(a, a)")], "twice"))
        .with("else_branch", graph("", [], "a"));
    // The branch is listed before what it captures.
    let model = model(16, graph("flag, x", [choice, node("a = Relu(x)")], "y"));
    for (flag, expected) in [(true, 6.0f32), (false, 3.0)] {
        check(&model, &[&Tensor::scalar(flag), &vector(&[3.0f32])], &[&vector(&[expected])]);
    }
}

#[test]
fn a_loop_may_hand_one_variable_to_another_and_stacks_its_entries() {
    let body = graph("round, more, a, b", [node("sum = Add(a, b)")], "more, b, sum, round");
    let fibonacci = node("a_last, b_last, rounds = Loop(limit, _, a0, b0)").with("body", body);
    let scalar = Tensor::scalar::<i64>;
    for (limit, a, b) in [(0, 0, 1), (1, 1, 1), (6, 8, 13)] {
        let rounds = vector(&Vec::from_iter(0..limit));
        check_node(
            16,
            fibonacci.clone(),
            &[&scalar(limit), &scalar(0), &scalar(1)],
            &[&scalar(a), &scalar(b), &rounds],
        );
    }
}

#[test]
fn a_variable_may_grow_until_the_condition_ends_the_loop() {
    let nodes = [
        node("longer = Concat(so_far, so_far)").with("axis", 0),
        node("left = Sub(two, round)"),
        node("again = CastLike(left, more)"),
    ];
    let body = graph("round, more, so_far", nodes, "again, longer");
    let nodes = [
        node("two = Constant()").with("value_int", 2),
        node("y = Loop(_, go, x)").with("body", body),
    ];
    let inputs = [&Tensor::scalar(true), &vector(&[7u8])];
    check(&model(16, graph("go, x", nodes, "y")), &inputs, &[&vector(&[7u8; 8])]);
}

#[test]
fn an_endless_loop_can_be_cancelled() {
    let endless = node("y = Loop(_, _, x)").with("body", graph("round, more, a", [], "more, a"));
    let x = Tensor::scalar(1);
    let predictor = load(&typed(&model(16, graph("x", [endless], "y")), &[&x], true)).unwrap();
    let mut session = predictor.session().unwrap();
    session.feed("x", &x).unwrap();
    let outcome = session.run_with(|cx| cx.with_cancel_token(CancelToken::polling(|| true)));
    assert!(outcome.unwrap_err().is::<Cancelled>());
}

#[test]
fn a_scan_walks_any_axis_in_either_direction() {
    let body = graph("sum, column", [node("next = Add(sum, column)")], "next, next");
    let scan = node("total, sums = Scan(zero, x)")
        .with("body", body)
        .with("num_scan_inputs", 1)
        .with("scan_input_axes", vec![1])
        .with("scan_input_directions", vec![1])
        .with("scan_output_axes", vec![-1])
        .with("scan_output_directions", vec![1]);
    let inputs = [&vector(&[0, 0]), &tensor(&[2, 3], &[1, 2, 3, 10, 20, 30])];
    check_node(16, scan, &inputs, &[&vector(&[6, 60]), &tensor(&[2, 3], &[6, 5, 3, 60, 50, 30])]);
}

#[test]
fn a_sequence_that_is_still_needed_is_not_changed() {
    let nodes = [
        node("pair = SequenceConstruct(a, b)"),
        node("triple = SequenceInsert(pair, a)"),
        node("first = SequenceErase(pair)"),
        node("scaled = SequenceMap(triple, b)")
            .with("body", graph("p, q", [node("r = Mul(p, q)")], "r")),
        node("y = ConcatFromSequence(scaled)").with("axis", 0),
        node("len = SequenceLength(first)"),
    ];
    let expected = [&vector(&[6, 9, 6]), &Tensor::scalar(1i64)];
    check(&model(17, graph("a, b", nodes, "y, len")), &[&vector(&[2]), &vector(&[3])], &expected);
}
