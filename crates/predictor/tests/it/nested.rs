//! Models with branches and loops.

use doppio_predictor::{Predictor, PredictorOptions};
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::Tensor;

use crate::{fill, row};

fn when(flag: &str, then: impl IntoIterator<Item = OperatorDef>) -> OperatorDef {
    let then = NetDef::default().with_ops(then);
    OperatorDef::new("If", [flag], OperatorDef::NO_BLOBS).with_arg("then_net", then)
}

/// The model as it is written, and optimised.
fn both(init: &NetDef, predict: &NetDef) -> [Predictor; 2] {
    let load =
        |optimize| PredictorOptions::new().optimize(optimize).load(init.clone(), predict.clone());
    [false, true].map(|optimize| load(optimize).unwrap())
}

#[test]
fn an_input_that_only_a_branch_reads_is_an_input() {
    let predict = NetDef::default()
        .with_op(OperatorDef::new("Copy", ["x"], ["y"]))
        .with_op(when("flag", [OperatorDef::new("Add", ["x", "u"], ["y"])]))
        .with_outputs(["y"]);
    let placeholder = NetDef::default().with_op(fill("u", &[1], &[0.0]));
    for predictor in [NetDef::default(), placeholder].iter().flat_map(|init| both(init, &predict)) {
        assert_eq!(predictor.inputs(), ["x", "flag", "u"]);
        for (flag, expected) in [(true, 6.0), (false, 1.0)] {
            let found = predictor.run(&[&row(&[1.0]), &Tensor::scalar(flag), &row(&[5.0])]);
            assert_eq!(found.unwrap(), [row(&[expected])]);
        }
    }
}

#[test]
fn what_only_a_branch_writes_belongs_to_one_run() {
    let predict = NetDef::default()
        .with_op(when("flag", [OperatorDef::new("Negative", ["x"], ["y"])]))
        .with_outputs(["y"]);
    let inputs = |flag: bool, x: f32| [Tensor::scalar(flag), row(&[x])];
    for predictor in both(&NetDef::default().with_op(fill("y", &[1, 1], &[9.0])), &predict) {
        let mut sessions = [(); 2].map(|()| predictor.session().unwrap());
        for (session, x) in sessions.iter_mut().zip([1.0, 2.0]) {
            ["flag", "x"]
                .iter()
                .zip(inputs(true, x))
                .for_each(|(name, input)| session.feed(name, &input).unwrap());
            session.run().unwrap();
        }
        assert_eq!(
            sessions.map(|session| session.outputs().unwrap()),
            [[row(&[-1.0])], [row(&[-2.0])]]
        );
        assert_eq!(predictor.run(&inputs(false, 3.0).each_ref()).unwrap(), [row(&[9.0])]);
    }
    for predictor in both(&NetDef::default(), &predict) {
        predictor.run(&inputs(true, 1.0).each_ref()).unwrap();
        let error = format!("{:#}", predictor.run(&inputs(false, 1.0).each_ref()).unwrap_err());
        assert!(error.contains("output `y`") && error.contains("found nothing"), "{error}");
    }
}

#[test]
fn state_that_a_branch_updates_carries_over() {
    let init = NetDef::default().with_op(fill("total", &[1, 1], &[0.0]));
    let predict = NetDef::default()
        .with_op(when("flag", [OperatorDef::new("Add", ["total", "x"], ["total"])]))
        .with_outputs(["total"]);
    for predictor in both(&init, &predict) {
        for (flag, total) in [(true, 2.0), (false, 2.0), (true, 4.0)] {
            assert_eq!(
                predictor.run(&[&Tensor::scalar(flag), &row(&[2.0])]).unwrap(),
                [row(&[total])]
            );
        }
    }
}

#[test]
fn a_loop_can_swap_its_variables() {
    let copy = |from, to| OperatorDef::new("Copy", [from], [to]);
    let body = [
        copy("a", "t"),
        copy("b", "a"),
        copy("t", "b"),
        copy("again", "more"),
        copy("never", "again"),
    ];
    let repeat = OperatorDef::new("While", ["more"], OperatorDef::NO_BLOBS);
    let predict = NetDef::default()
        .with_inputs(["a", "b", "more", "again", "never"])
        .with_op(repeat.with_arg("loop_net", NetDef::default().with_ops(body)))
        .with_outputs(["a", "b"]);
    let [a, b] = [row(&[1.0]), row(&[2.0, 3.0])];
    for predictor in both(&NetDef::default(), &predict) {
        for (flags, swapped) in
            [([false; 3], false), ([true, false, false], true), ([true, true, false], false)]
        {
            let [more, again, never] = flags.map(Tensor::scalar);
            let found = predictor.run(&[&a, &b, &more, &again, &never]).unwrap();
            assert_eq!(Vec::from_iter(&found), if swapped { [&b, &a] } else { [&a, &b] });
        }
    }
}

#[test]
fn a_branch_in_a_scope_is_optimised_and_keeps_its_own_names() {
    let inner = NetDef::new("inner")
        .with_op(OperatorDef::new("Sigmoid", ["in"], ["x"]))
        .with_op(OperatorDef::new("Mul", ["in", "x"], ["out"]));
    let scoped = OperatorDef::new("Do", ["x", "scope"], ["y", "scope"])
        .with_arg("net", inner)
        .with_arg("inner_blobs", ["in", "out"])
        .with_arg("outer_blobs_idx", [0, 1]);
    let init = NetDef::default().with_op(OperatorDef::new(
        "CreateScope",
        OperatorDef::NO_BLOBS,
        ["scope"],
    ));
    let predict = NetDef::default().with_op(when("flag", [scoped])).with_outputs(["x", "y"]);
    let [plain, optimized] = both(&init, &predict);
    assert!(optimized.net().all_ops().any(|op| op.r#type() == "Swish"));
    for predictor in [plain, optimized] {
        let found = predictor.run(&[&Tensor::scalar(true), &row(&[0.0, 200.0])]).unwrap();
        assert_eq!(found, [row(&[0.0, 200.0]), row(&[0.0, 200.0])]);
    }
}

#[test]
fn a_counter_made_in_a_branch_can_be_used_after_it() {
    let create = |count: i64| {
        OperatorDef::new("CreateCounter", OperatorDef::NO_BLOBS, ["counter"])
            .with_arg("init_count", count)
    };
    let predict = NetDef::default()
        .with_ops([create(1), when("flag", [create(2)])])
        .with_op(OperatorDef::new("RetrieveCount", ["counter"], ["count"]));
    for predictor in both(&NetDef::default(), &predict) {
        for (flag, count) in [(true, 2i64), (false, 1), (true, 2)] {
            assert_eq!(predictor.run(&[&Tensor::scalar(flag)]).unwrap(), [Tensor::scalar(count)]);
        }
    }
}
