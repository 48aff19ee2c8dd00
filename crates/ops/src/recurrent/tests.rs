use doppio_function_registry::testing::uniform;
use doppio_proto::{Definition, NetDef};
use doppio_tensor::Tensor;

use crate::testing::{Run, op, tensor};

/// A net from lines such as `Copy a -> b`. Its layers work on the last dimension.
fn net(lines: &[&str]) -> NetDef {
    NetDef::new("step").with_ops(
        lines.iter().map(|line| {
            if line.starts_with("FC") { op(line).with_arg("axis", 2) } else { op(line) }
        }),
    )
}

/// A network whose step makes `new` of `old` and `now`.
fn network(inputs: impl Into<Vec<Tensor>>, step: &[&str]) -> Run {
    Run::new("RecurrentNetwork", inputs)
        .writing(&["all", "last", "history"])
        .arg("step_net", net(step))
        .arg("recurrent_states", vec!["state"])
        .arg("initial_recurrent_state_ids", vec![1])
        .arg("link_internal", vec!["old", "new", "now"])
        .arg("link_external", vec!["state", "state", "x0"])
        .arg("link_offset", vec![0, 1, 0])
        .arg("alias_src", vec!["state", "state"])
        .arg("alias_dst", vec!["all", "last"])
        .arg("alias_offset", vec![1, -1])
}

/// `grads` are those of `old` and of `now`.
fn with_backward(network: Run, step: &[&str], grads: [&str; 2]) -> Run {
    network
        .arg("backward_step_net", net(step))
        .arg("backward_link_internal", vec!["new_grad", grads[0], grads[1]])
        .arg("backward_link_external", vec!["state_grad", "state_grad", "x0_grad"])
        .arg("backward_link_offset", vec![1, 0, 0])
        .arg("outputs_with_grads", vec![0, 1])
}

const SUM: [&str; 1] = ["Add old now -> new"];

#[test]
fn a_step_net_may_be_a_message_or_text() {
    let x = tensor(&[2, 2, 1], [1.0f32, 2.0, 3.0, 4.0]);
    for shape in [&[1][..], &[2, 1], &[1, 2, 1]] {
        let start = tensor(shape, &[10.0f32; 2][..shape.iter().product()]);
        let message = network([x.clone(), start], &SUM);
        for run in [message.clone(), message.arg("step_net", net(&SUM).to_text())] {
            assert_eq!(run.output(), tensor(&[2, 2, 1], [11.0f32, 12.0, 14.0, 16.0]));
        }
    }
}

#[test]
fn a_sequence_of_no_steps_leaves_the_initial_state() {
    let start = uniform(&[1, 2, 3]);
    let run = network([uniform(&[0, 2, 3]), start.clone()], &SUM);
    assert_eq!(run.output().shape(), [0, 2, 3]);
    let only_last = run.arg("alias_dst", vec!["last", "all"]);
    assert_eq!(only_last.output(), start);
}

#[test]
fn a_window_sees_what_the_step_wrote_through_another_link() {
    let inputs = [tensor(&[3, 1, 1], [1.0f32, 2.0, 4.0]), tensor(&[1], [0.0f32])];
    let run = network(inputs, &["Copy now -> new", "SumElements pair -> sum"])
        .arg("recurrent_states", vec!["state", "sums"])
        .arg("initial_recurrent_state_ids", vec![1, 1])
        .arg("link_internal", vec!["pair", "new", "now", "sum"])
        .arg("link_external", vec!["state", "state", "x0", "sums"])
        .arg("link_offset", vec![0, 1, 0, 1])
        .arg("link_window", vec![2, 1, 1, 1])
        .arg("alias_src", vec!["sums", "sums"]);
    assert_eq!(run.output(), tensor(&[3, 1, 1], [1.0f32, 3.0, 6.0]));
}

#[test]
fn a_gradient_may_pass_through_a_step_untouched() {
    let run = network([uniform(&[3, 2, 2]), uniform(&[2])], &SUM);
    let run = with_backward(run, &[], ["new_grad", "new_grad"]);
    run.check_gradient_of(0, &[0, 1]);
    run.check_gradient_of(1, &[0, 1]);
}

#[test]
fn a_layers_gradients_are_the_same_whether_or_not_its_steps_are_stacked() {
    let forward = ["FC old x2 x3 -> a", "Add a now -> b", "Tanh b -> new"];
    let stacked = ["TanhGradient new new_grad -> db", "FCGradient old x2 db -> dw dc old_grad"];
    // Anything else that reads `dw` needs it in each step.
    let stepwise = [stacked[0], stacked[1], "Copy dw -> unused"];
    for backward in [&stacked[..], &stepwise] {
        let inputs = [uniform(&[3, 2, 4]), uniform(&[2, 4]), uniform(&[4, 4]), uniform(&[4])];
        with_backward(network(inputs, &forward), backward, ["old_grad", "db"])
            .arg("param", vec![2, 3])
            .arg("param_grads", vec!["dw", "dc"])
            .check_gradient(&[0, 1, 2, 3]);
    }
}

#[test]
fn what_does_not_fit_is_named() {
    let run = || network([uniform(&[2, 2, 3]), uniform(&[3])], &SUM);
    let refusals = [
        (run().arg("link_offset", vec![0, 2, 0]), "step 1: the link of `new` to `state`"),
        (run().arg("link_offset", vec![0]), "`link_offset`: expected 3 entries"),
        (run().arg("alias_offset", vec![1, -9]), "has no row -9"),
        (run().arg("initial_recurrent_state_ids", vec![5]), "there is no input 5"),
        (run().arg("alias_dst", vec!["all", "x1"]), "it would overwrite `x1`"),
        (run().arg("recurrent_states", vec!["x0"]), "it would overwrite `x0`"),
        (run().arg("step_net", "op {"), "argument `step_net`"),
        (run().arg("step_net", net(&["SumElements old -> new"])), "expected 6 elements"),
        (network([uniform(&[2, 2, 3]), uniform(&[5, 3])], &SUM), "the initial state `x1`"),
        (network([uniform(&[2]), uniform(&[3])], &SUM), "expected [steps, examples, ...]"),
    ];
    for (run, expected) in refusals {
        run.fails_with(expected);
    }
}

#[test]
fn a_state_that_nothing_reads_needs_no_gradient() {
    let inputs =
        [uniform(&[1, 2, 3]), uniform(&[1, 2, 3]), uniform(&[1, 2, 12]), tensor(&[1], [0])];
    let run = Run::new("LSTMUnit", inputs).arg("sequence_lengths", false).writing(&["h", "c"]);
    run.check_gradient_of(0, &[1, 2]);
    run.check_gradient_of(1, &[1, 2]);
}

#[test]
fn the_link_operators_copy_and_add_rows() {
    let step = tensor(&[1], [1]);
    let rows = tensor(&[3], [1.0f32, 2.0, 4.0]);
    let link =
        Run::new("rnn_internal_apply_link", [step.clone(), rows.clone()]).writing(&["y", "x1"]);
    assert_eq!(link.arg("offset", 0).arg("window", 2).output(), tensor(&[2], [2.0f32, 4.0]));
    let add = Run::new("rnn_internal_accumulate_gradient_input", [step, rows.clone(), rows]);
    assert_eq!(add.writing(&["x2"]).arg("offset", 1).output(), tensor(&[3], [1.0f32, 2.0, 6.0]));
}
