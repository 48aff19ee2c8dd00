//! The operator `ONNXModel`, and a predictor's own threads.

use std::sync::{Arc, Mutex};

use doppio_net::{Observer, OperatorEvent, WorkspaceExt};
use doppio_onnx::{Model, PredictorOptions};
use doppio_proto::OperatorDef;
use doppio_workspace::Workspace;
use prost::Message;

use crate::support::*;

fn arithmetic() -> Vec<u8> {
    let nodes = [node("sum = Add(a, b)"), node("difference = Sub(a, b)")];
    let x = vector(&[0f32]);
    typed(&model(17, graph("a, b", nodes, "sum, difference")), &[&x, &x], false).encode_to_vec()
}

#[test]
fn blobs_go_by_position_or_by_name() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("model.onnx"), arithmetic()).unwrap();
    let workspace = Workspace::with_root_folder(folder.path());
    workspace.set_confines_files(true);
    workspace.feed("x", vector(&[5f32]));
    workspace.feed("y", vector(&[2f32]));
    let op = |path| OperatorDef::new("ONNXModel", ["x", "y"], ["z"]).with_arg("path", path);
    let result = |op| workspace.run_operator_once(&op).and_then(|()| workspace.fetch("z"));

    assert_eq!(result(op("model.onnx")).unwrap(), vector(&[7f32]));
    let named = op("model.onnx").with_arg("input_names", ["b", "a"]);
    assert_eq!(result(named.with_arg("output_names", ["difference"])).unwrap(), vector(&[-3f32]));
    for (op, cause) in [
        (op("../model.onnx"), "outside the root folder"),
        (op("model.onnx").with_arg("input_names", ["a", "c"]), "no input `c`"),
        (op("model.onnx").with_arg("input_names", ["a"]), "1 names for 2 inputs"),
        (op("model.onnx").with_arg("output_names", ["product"]), "no output `product`"),
        (op("model.onnx").with_arg("model", "bytes"), "one of the arguments"),
    ] {
        let error = refusal(result(op));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_predictor_runs_on_the_threads_that_it_was_given() {
    #[derive(Default)]
    struct Widths(Mutex<Vec<usize>>);
    impl Observer for Widths {
        fn operator_finished(&self, _: &OperatorEvent) {
            self.0.lock().unwrap().push(doppio_threads::free_threads());
        }
    }

    for threads in [1, 5] {
        let options = PredictorOptions::new().threads(threads);
        let predictor = Model::from_bytes(&arithmetic()).unwrap().into_predictor_with(&options);
        let predictor = predictor.unwrap();
        let mut session = predictor.session().unwrap();
        session.feed("a", &vector(&[1f32])).unwrap();
        session.feed("b", &vector(&[1f32])).unwrap();
        let widths = Arc::new(Widths::default());
        session.run_with(|cx| cx.with_observer(widths.clone())).unwrap();
        assert_eq!(*widths.0.lock().unwrap(), [threads; 2]);
    }
}
