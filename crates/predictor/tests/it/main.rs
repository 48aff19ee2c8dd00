//! The predictor as a caller sees it.

mod limits;
mod nested;

use doppio_cpu_backend as _;
use doppio_predictor::{ModelSummary, Predictor, PredictorOptions};
use doppio_proto::{DeviceOption, NetDef, OperatorDef};
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

fn fill(name: &str, shape: &[usize], values: &[f32]) -> OperatorDef {
    OperatorDef::new("GivenTensorFill", OperatorDef::NO_BLOBS, [name])
        .with_arg("shape", shape)
        .with_arg("values", values)
}

fn row(values: &[f32]) -> Tensor {
    Tensor::from_slice(&[1, values.len()], values).unwrap()
}

/// `y = (x · [1, 2] + 3) * gain`, where `x` has a placeholder and `gain` defaults to 10.
fn model() -> (NetDef, NetDef) {
    let fills = [
        fill("w", &[1, 2], &[1.0, 2.0]),
        fill("b", &[1], &[3.0]),
        fill("x", &[1], &[0.0]),
        fill("gain", &[1], &[10.0]),
    ];
    let mut layer = OperatorDef::new("FC", ["x", "w", "b"], ["y"]).with_arg("stray", "ignored");
    layer.engine = Some("CUDNN,UNHEARD_OF".into());
    let predict = NetDef::default()
        .with_inputs(["w", "gain", "x", "b", "w"])
        .with_op(layer)
        .with_op(OperatorDef::new("Mul", ["y", "gain"], ["y"]))
        .with_outputs(["y"]);
    (NetDef::default().with_ops(fills), predict)
}

fn message<T: std::fmt::Debug>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.unwrap_err())
}

#[test]
fn a_default_is_replaced_for_one_run_only() {
    let (init, predict) = model();
    let predictor = Predictor::new(init, predict).unwrap();
    assert_eq!(
        (predictor.inputs(), predictor.optional_inputs()),
        (&["x".to_owned()][..], &["gain".to_owned()][..])
    );
    let (x, gain) = (row(&[1.0, 1.0]), row(&[2.0]));
    assert_eq!(predictor.run(&[&x]).unwrap(), [row(&[60.0])]);
    assert_eq!(predictor.run_named(&[("gain", &gain), ("x", &x)]).unwrap(), [row(&[12.0])]);
    assert_eq!(predictor.run(&[&x, &gain]).unwrap(), [row(&[12.0])]);
    assert_eq!(predictor.run(&[&x]).unwrap(), [row(&[60.0])]);
}

#[test]
fn wrong_inputs_are_named_and_the_predictor_still_works() {
    let (init, predict) = model();
    let predictor = Predictor::new(init, predict).unwrap();
    let x = row(&[1.0, 1.0]);
    assert!(message(predictor.run(&[])).contains("input `x` was not fed"));
    assert!(message(predictor.run(&[&x, &x, &x])).contains("but 3 were given"));
    assert!(
        message(predictor.run_named(&[("z", &x)])).contains("no input `z`; its inputs are [\"x\"]")
    );
    assert!(message(predictor.run_named(&[("w", &x)])).contains("`w` is a weight"));
    let doubles = message(predictor.run(&[&Tensor::from_slice(&[1, 2], &[1.0f64, 1.0]).unwrap()]));
    assert!(doubles.contains("`x`") && doubles.contains("float64"), "{doubles}");
    assert_eq!(predictor.run(&[&x]).unwrap(), [row(&[60.0])]);
}

#[test]
fn without_optimisation_a_weight_can_be_fed() {
    let (init, predict) = model();
    let predictor = PredictorOptions::new().optimize(false).load(init, predict).unwrap();
    let x = row(&[1.0, 1.0]);
    assert_eq!(predictor.run_named(&[("x", &x), ("w", &x)]).unwrap(), [row(&[50.0])]);
}

#[test]
fn a_model_saved_for_a_gpu_runs_on_the_cpu() {
    let gpu = DeviceOption::cuda(3);
    let (init, mut predict) = model();
    predict.op[0].device_option = Some(gpu.clone());
    let predictor =
        Predictor::new(init.with_device(gpu.clone()), predict.with_device(gpu)).unwrap();
    assert_eq!(predictor.run(&[&row(&[0.0, 1.0])]).unwrap(), [row(&[50.0])]);
}

#[test]
fn threads_get_their_own_results() {
    let (init, predict) = model();
    let predictor = &Predictor::new(init, predict).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..8u8 {
            scope.spawn(move || {
                for x in (0..100u8).map(|step| f32::from(step + thread)) {
                    assert_eq!(
                        predictor.run(&[&row(&[x, 0.0])]).unwrap(),
                        [row(&[(x + 3.0) * 10.0])]
                    );
                }
            });
        }
    });
}

#[test]
fn a_parent_lends_weights_and_is_left_unchanged() {
    let parent = Workspace::new();
    parent.feed("gain", row(&[2.0]));
    parent.feed("y", row(&[7.0]));
    let (mut init, predict) = model();
    init.op.pop();
    let predictor = PredictorOptions::new().parent(&parent).load(init, predict).unwrap();
    assert_eq!(predictor.run(&[&row(&[0.0, 0.0])]).unwrap(), [row(&[6.0])]);
    assert_eq!(
        (parent.blob_names(), parent.fetch("y").unwrap()),
        (vec!["gain".into(), "y".into()], row(&[7.0]))
    );
}

#[test]
fn state_carries_over_between_runs() {
    let init = NetDef::default().with_op(fill("total", &[1, 1], &[1.0]));
    let predict = NetDef::default().with_op(OperatorDef::new("Add", ["total", "x"], ["total"]));
    let predictor = Predictor::new(init, predict).unwrap();
    for total in [3.0, 5.0] {
        assert_eq!(predictor.run(&[&row(&[2.0])]).unwrap(), [row(&[total])]);
    }
}

#[test]
fn swapped_nets_and_all_missing_operators_are_named() {
    let (init, predict) = model();
    assert!(message(Predictor::new(predict.clone(), init.clone())).contains("swapped"));

    let nested = NetDef::default().with_op(OperatorDef::new("Sofmax", ["y"], ["y"]));
    let predict =
        predict.with_op(OperatorDef::new("Frobnicate", ["y"], ["y"]).with_arg("net", nested));
    assert_eq!(ModelSummary::of(Some(&init), &predict).missing_operators, ["Frobnicate", "Sofmax"]);
    let error = message(Predictor::new(init, predict));
    assert!(
        error.contains("`Frobnicate`") && error.contains("nearest name is `Softmax`"),
        "{error}"
    );
}

#[test]
fn a_changed_parent_gives_all_new_weights_even_to_an_open_session() {
    let parent = Workspace::new();
    let set_weights = |value: f32| {
        parent.feed("filter", Tensor::from_slice(&[1; 4], &[value]).unwrap());
        parent.blob("w").unwrap().write().tensor_mut().assign(&[16, 1], &[value; 16]).unwrap();
        parent.feed("gain", Tensor::scalar(value));
    };
    parent.feed("b", row(&[0.0; 16]));
    parent.create_blob("w");
    set_weights(1.0);
    let predict = NetDef::default()
        .with_op(OperatorDef::new("Conv", ["x", "filter"], ["y"]).with_arg("kernel", 1))
        .with_op(OperatorDef::new("FC", ["y", "w", "b"], ["y"]))
        .with_op(OperatorDef::new("Mul", ["y", "gain"], ["y"]));
    let predictor =
        PredictorOptions::new().parent(&parent).load(NetDef::default(), predict).unwrap();
    assert!(predictor.net().op.iter().any(|op| op.r#type() == "PackedConv"));

    let x = Tensor::from_slice(&[1; 4], &[1.0f32]).unwrap();
    let mut session = predictor.session().unwrap();
    for (value, expected) in [(None, 1.0), (Some(10.0), 1000.0), (Some(2.0), 8.0)] {
        value.into_iter().for_each(set_weights);
        session.feed("x", &x).unwrap();
        session.run().unwrap();
        assert_eq!(session.outputs().unwrap(), [row(&[expected; 16])]);
        assert_eq!(predictor.run(&[&x]).unwrap(), [row(&[expected; 16])]);
    }
}

#[test]
fn a_packed_matrix_can_still_be_replaced_by_one_of_any_shape() {
    let init = NetDef::default().with_op(fill("w", &[16, 1], &[3.0; 16]));
    let predict = NetDef::default()
        .with_op(OperatorDef::new("Transpose", ["w"], ["t"]))
        .with_op(OperatorDef::new("MatMul", ["x", "t"], ["y"]));
    let predictor = Predictor::new(init, predict).unwrap();
    assert_eq!(Vec::from_iter(predictor.net().op.iter().map(|op| op.r#type())), ["PackedMatMul"]);
    assert_eq!(predictor.optional_inputs(), ["w"]);
    for _ in 0..2 {
        assert_eq!(predictor.run(&[&row(&[2.0])]).unwrap(), [row(&[6.0; 16])]);
        assert_eq!(
            predictor.run(&[&row(&[2.0, 3.0]), &row(&[1.0, 10.0])]).unwrap(),
            [row(&[32.0])]
        );
    }
}

#[test]
fn fused_and_plain_layers_agree_on_nan_and_infinities() {
    let values = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -1.0, 7.0];
    let x = Tensor::from_slice(&[5, 1, 1, 1], &values).unwrap();
    let init = NetDef::default()
        .with_ops([fill("w", &[17, 1, 1, 1], &[1.0; 17]), fill("b", &[17], &[0.0; 17])]);
    for layer in ["Conv", "FC"] {
        for next in ["Relu", "ReluN", "Clip", "MaxPool", "Copy"] {
            let op = |op_type, inputs: &[&str]| {
                OperatorDef::new(op_type, inputs, ["y"]).with_arg("kernel", 1)
            };
            let predict =
                NetDef::default().with_ops([op(layer, &["x", "w", "b"]), op(next, &["y"])]);
            let [fused, plain] = [true, false].map(|optimize| {
                let options = PredictorOptions::new().optimize(optimize);
                let outputs = options.load(init.clone(), predict.clone()).unwrap().run(&[&x]).ok();
                format!("{:?}", outputs.as_ref().map(|outputs| outputs[0].data::<f32>().unwrap()))
            });
            assert_eq!(fused, plain, "{layer} and {next}");
            assert!(plain.contains("NaN") || (layer, next) == ("FC", "MaxPool"), "{plain}");
        }
    }
}

#[test]
fn a_summary_gives_shapes_in_terms_of_the_inputs() {
    let filter = fill("w", &[8, 3, 3, 3], &[0.0; 216]);
    let init =
        NetDef::default().with_ops([filter, OperatorDef::new("NCHW2NHWC", ["w"], ["moved"])]);
    let conv = OperatorDef::new("Conv", ["x", "w"], ["y"]).with_arg("kernel", 3).with_arg("pad", 1);
    let summary =
        ModelSummary::of(Some(&init), &NetDef::default().with_op(conv.with_arg("stride", 2)));
    assert_eq!(summary.output_shapes, ["float32[x.0, 8, (x.2 + 1) / 2, (x.3 + 1) / 2]"]);
    assert_eq!(summary.parameters[1].shape, Some(vec![8, 3, 3, 3]));
}
