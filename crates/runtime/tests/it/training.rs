use doppio::net::gradient::Optimizer;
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
fn a_parameter_without_a_gradient_is_refused_and_changes_nothing() {
    let before = nets("type: 'Copy' input: 'table'");
    let [mut init, mut step] = before.clone();
    let refused = Optimizer::adam(0.1).minimize(&mut init, &mut step, "loss", &["table", "typo"]);
    assert_eq!(refused.unwrap_err().to_string(), "`loss` does not depend on `typo`");
    assert_eq!([init, step], before);
}
