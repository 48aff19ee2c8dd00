use doppio::net::gradient::{BackwardPass, Gradient, Optimizer};
use doppio::prelude::*;

/// Nets whose loss is least when every row of `table`, read by the operator `lookup`, is 2.
fn nets(lookup: &str) -> [NetDef; 2] {
    let init = "
        op { type: 'ConstantFill' output: 'table' arg { name: 'shape' ints: [3, 1] } }
        op { type: 'ConstantFill' output: 'target' arg { name: 'shape' ints: [3, 1] } arg { name: 'value' f: 2 } }
        op { type: 'GivenTensorIntFill' output: 'rows' arg { name: 'shape' ints: 3 } arg { name: 'values' ints: [2, 1, 0] } }";
    let step = format!(
        "name: 'step' external_input: ['table', 'target', 'rows']
        op {{ {lookup} output: 'found' }}
        op {{ type: 'SquaredL2Distance' input: ['found', 'target'] output: 'loss' }}"
    );
    [init, &step].map(|text| NetDef::from_text(text).unwrap())
}

#[test]
fn each_optimizer_converges_on_dense_and_sparse_gradients() {
    for lookup in ["type: 'Copy' input: 'table'", "type: 'Gather' input: ['table', 'rows']"] {
        for optimizer in [Optimizer::sgd(0.1, 0.0), Optimizer::sgd(0.1, 0.5), Optimizer::adam(0.1)]
        {
            let [mut init, mut step] = nets(lookup);
            optimizer.minimize(&mut init, &mut step, "loss", &["table"]).unwrap();
            let workspace = Workspace::new();
            workspace.run_net_once(&init).unwrap();
            workspace.create_net(&step).unwrap();
            (0..200).try_for_each(|_| workspace.run_net("step")).unwrap();
            let table = workspace.fetch("table").unwrap();
            let is_close = |value: &f32| (value - 2.0).abs() < 1e-2;
            assert!(table.data().unwrap().iter().all(is_close), "{lookup} {optimizer:?} {table:?}");
        }
    }
}

#[test]
fn two_optimizers_in_one_net_count_each_step_once() -> anyhow::Result<()> {
    let [mut init, mut step] = nets("type: 'Copy' input: 'table'");
    let pass = BackwardPass::of_loss(&step.op, "loss")?;
    step.op.extend_from_slice(pass.ops());
    for (param, rate) in [("table", 0.25), ("target", 0.5)] {
        Optimizer::adam(rate).add_updates(&mut init, &mut step, [(param, pass.gradient(param)?)]);
    }
    let workspace = Workspace::new();
    workspace.run_net_once(&init)?;
    workspace.run_net_once(&step)?;
    // The length of Adam's first step depends only on the rate and the count.
    let first = |param| anyhow::Ok(workspace.fetch(param)?.data::<f32>()?[0]);
    let lengths = [first("table")? / 0.25, (2.0 - first("target")?) / 0.5];
    assert!(lengths[0] > 0.5 && (lengths[0] - lengths[1]).abs() < 1e-4, "{lengths:?}");
    Ok(())
}

#[test]
fn a_parameter_without_a_gradient_is_refused_and_changes_nothing() {
    let before = nets("type: 'Copy' input: 'table'");
    let [mut init, mut step] = before.clone();
    let refused = Optimizer::adam(0.1).minimize(&mut init, &mut step, "loss", &["table", "typo"]);
    assert_eq!(refused.unwrap_err().to_string(), "`loss` does not depend on `typo`");
    assert_eq!([init, step], before);
}

/// The gradients that `op` and an operator before it give, with the blobs whose gradients are lost.
fn gradients(op: OperatorDef) -> (Vec<(String, Tensor)>, Vec<String>) {
    let workspace = Workspace::new();
    for (name, shape, values) in [
        ("first", &[1, 2, 2][..], &[3.0f32, -1.0, 0.5, 2.0][..]),
        ("other", &[1, 2, 2], &[2.0, 4.0, -3.0, 5.0]),
        ("gain", &[2], &[2.0, 3.0]),
        ("bias", &[2], &[0.5, 1.0]),
        ("weight", &[1], &[3.0]),
    ] {
        workspace.feed(name, Tensor::from_slice(shape, values).unwrap());
    }
    let loss = OperatorDef::new("Sin", [&op.output[0]], ["loss"]);
    let forward = [OperatorDef::new("Negative", ["first"], ["x"]), op, loss];
    let pass = BackwardPass::of_loss(&forward, "loss").unwrap();
    forward.iter().chain(pass.ops()).try_for_each(|op| workspace.run_operator_once(op)).unwrap();
    let lost = Vec::from_iter(pass.lost().map(|(blob, _)| blob.to_owned()));
    let fetch = |(blob, gradient): (&str, &Gradient)| match gradient {
        Gradient::Dense(name) => (blob.to_owned(), workspace.fetch(name).unwrap()),
        Gradient::Sparse { .. } => unreachable!(),
    };
    assert!(!lost.iter().any(|blob| blob != "x" && workspace.has_blob(&format!("{blob}_grad"))));
    (pass.gradients().map(fetch).collect(), lost)
}

#[test]
fn working_in_place_loses_a_gradient_or_leaves_it_right() {
    for (op_type, inputs, expected_lost) in [
        ("Add", "x other", ""),
        ("Mul", "x other", "other"),
        ("Mul", "other x", "other"),
        ("Mul", "x x", "first x"),
        ("Div", "x other", ""),
        ("Div", "other x", "first other x"),
        ("Max", "x", ""),
        ("Max", "x other", "first x"),
        ("Min", "other x", "first x"),
        ("WeightedSum", "x weight", "weight"),
        ("AffineChannel", "x gain bias", "gain"),
        ("InstanceNorm", "x gain bias", "first gain x"),
    ] {
        let writing = |output| {
            let op = OperatorDef::new(op_type, inputs.split(' '), [output]);
            gradients(op.with_arg("grad_on_w", true).with_arg("is_learnable", true))
        };
        let ((right, _), (found, lost)) = (writing("y"), writing("x"));
        assert_eq!(lost.join(" "), expected_lost, "{op_type}({inputs})");
        assert!(found.iter().all(|gradient| right.contains(gradient)), "{op_type}({inputs})");
    }
}

#[test]
fn a_lost_gradient_is_an_error_only_for_a_parameter() {
    let step = NetDef::new("step").with_op(OperatorDef::new("Mul", ["x", "mask"], ["x"]));
    let minimize = |param| {
        Optimizer::adam(0.1).minimize(&mut NetDef::default(), &mut step.clone(), "x", &[param])
    };
    minimize("x").unwrap();
    assert!(minimize("mask").unwrap_err().to_string().contains("operator 0 (Mul) overwrites"));
}
