//! Small models, checked to give the same results in a predictor as in a workspace.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use doppio_cpu_backend as _;
use doppio_net::WorkspaceExt;
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::Predictor;

/// A model with the one input `x`.
pub(crate) struct Model {
    init: NetDef,
    predict: NetDef,
    input: Tensor,
    rng: SmallRng,
}

impl Model {
    pub(crate) fn new(input_shape: &[usize]) -> Self {
        let mut model = Self {
            init: NetDef::default(),
            predict: NetDef::default(),
            input: Tensor::default(),
            rng: SmallRng::seed_from_u64(1),
        };
        model.input = Tensor::from_slice(input_shape, &model.random(input_shape, -1.0)).unwrap();
        model
    }

    fn random(&mut self, shape: &[usize], low: f32) -> Vec<f32> {
        (0..shape.iter().product()).map(|_| self.rng.random_range(low..1.0)).collect()
    }

    /// Vectors are positive, so that they can be variances.
    pub(crate) fn named_weight(&mut self, name: &str, shape: &[usize]) {
        let values = self.random(shape, if shape.len() == 1 { 0.1 } else { -1.0 });
        let fill = OperatorDef::new("GivenTensorFill", OperatorDef::NO_BLOBS, [name]);
        self.init.op.push(fill.with_arg("shape", shape).with_arg("values", values));
    }

    pub(crate) fn weight(&mut self, shape: &[usize]) -> String {
        let name = format!("weight{}", self.init.op.len());
        self.named_weight(&name, shape);
        name
    }

    /// Like a weight, but no caller can replace it, even where it is used as data.
    pub(crate) fn constant(&mut self, shape: &[usize]) -> String {
        let name = format!("constant{}", self.predict.op.len());
        self.named_weight(&name, shape);
        self.predict.op.extend(self.init.op.pop());
        name
    }

    pub(crate) fn op<const N: usize>(
        &mut self,
        op_type: &str,
        inputs: [&str; N],
        output: &str,
    ) -> &mut OperatorDef {
        self.predict.op.push_mut(OperatorDef::new(op_type, inputs, [output]))
    }

    /// A convolution with a bias, padded by half its kernel.
    pub(crate) fn conv(
        &mut self,
        input: &str,
        output: &str,
        [filters, depth, kernel]: [usize; 3],
    ) -> &mut OperatorDef {
        let filter = self.weight(&[filters, depth, kernel, kernel]);
        let bias = self.weight(&[filters]);
        let conv = OperatorDef::new("Conv", [input, &filter, &bias], [output]);
        self.predict.op.push_mut(conv.with_arg("kernel", kernel).with_arg("pad", kernel / 2))
    }

    /// A fully connected layer whose weight has this shape.
    pub(crate) fn dense(
        &mut self,
        input: &str,
        output: &str,
        shape: [usize; 2],
    ) -> &mut OperatorDef {
        let weight = self.weight(&shape);
        let bias = self.weight(&shape[..1]);
        self.op("FC", [input, &weight, &bias], output)
    }

    pub(crate) fn batch_norm(&mut self, blob: &str, channels: usize) {
        let [scale, bias, mean, variance] = [(); 4].map(|()| self.weight(&[channels]));
        self.op("SpatialBN", [blob, &scale, &bias, &mean, &variance], blob).set_arg("is_test", 1);
    }

    pub(crate) fn local_response_norm(&mut self, input: &str, outputs: &[&str]) {
        let norm = OperatorDef::new("LRN", [input], outputs).with_arg("size", 3);
        self.predict.op.push(norm.with_arg("alpha", 0.1).with_arg("beta", 0.75));
    }

    pub(crate) fn concat(&mut self, inputs: &[&str], output: &str) -> &mut OperatorDef {
        self.predict.op.push_mut(OperatorDef::new("Concat", inputs, [output, "sizes"]))
    }

    fn nested(&mut self, fill: impl FnOnce(&mut Self)) -> NetDef {
        let outer = std::mem::take(&mut self.predict);
        fill(self);
        std::mem::replace(&mut self.predict, outer)
    }

    /// A branch that is taken, though only a run can tell.
    pub(crate) fn branch(&mut self, then: impl FnOnce(&mut Self)) {
        self.op("Size", ["x"], "size");
        self.op("EQ", ["size", "size"], "flag");
        let then = self.nested(then);
        let choice = OperatorDef::new("If", ["flag"], OperatorDef::NO_BLOBS);
        self.predict.op.push(choice.with_arg("then_net", then));
    }

    pub(crate) fn repeat(&mut self, rounds: i64, body: impl FnOnce(&mut Self)) {
        for (name, value) in [("left", rounds), ("one", 1), ("zero", 0)] {
            self.op("ConstantFill", [], name).set_arg("value", value);
        }
        self.op("GT", ["left", "zero"], "more");
        let body = self.nested(|model| {
            body(model);
            model.op("Sub", ["left", "one"], "left");
            model.op("GT", ["left", "zero"], "more");
        });
        let repeat = OperatorDef::new("While", ["more"], OperatorDef::NO_BLOBS);
        self.predict.op.push(repeat.with_arg("loop_net", body));
    }

    #[track_caller]
    fn optimized(&self, outputs: &[&str]) -> Predictor {
        let workspace = Workspace::new();
        workspace.feed("x", self.input.clone());
        workspace.run_net_once(&self.init).unwrap();
        workspace.run_net_once(&self.predict).unwrap();
        let predict = self.predict.clone().with_outputs(outputs);
        let predictor = Predictor::new(self.init.clone(), predict).unwrap();
        // The second run finds the buffers dirty.
        for _ in 0..2 {
            for (found, name) in predictor.run(&[&self.input]).unwrap().iter().zip(outputs) {
                assert_close(found, &workspace.fetch(name).unwrap());
            }
        }
        predictor
    }

    /// The types of the operators that run, those of nested nets too.
    #[track_caller]
    pub(crate) fn optimized_types(&self, outputs: &[&str]) -> Vec<String> {
        self.optimized(outputs).net().all_ops().map(|op| op.r#type().to_owned()).collect()
    }

    /// The types, without the changes of layout.
    #[track_caller]
    pub(crate) fn optimized_layers(&self, outputs: &[&str]) -> Vec<String> {
        self.optimized_types(outputs).into_iter().filter(|name| name != "Transpose").collect()
    }

    /// The blobs in each buffer.
    #[track_caller]
    pub(crate) fn buffers(&self, outputs: &[&str]) -> Vec<Vec<String>> {
        let mut buffers = BTreeMap::<_, Vec<_>>::new();
        let engine: Arc<dyn Any + Send + Sync> = self.optimized(outputs).engine;
        let model = engine.downcast::<crate::caffe2::instance::Model>().unwrap();
        for (name, buffer) in model.program.buffers.clone() {
            buffers.entry(buffer).or_default().push(name);
        }
        buffers.into_values().collect()
    }
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor) {
    assert_eq!(found.shape(), expected.shape());
    let found = found.data::<f32>().unwrap();
    let expected = expected.data::<f32>().unwrap();
    let scale = expected.iter().fold(1.0, |max, value| value.abs().max(max));
    let is_close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-4 * scale);
    assert!(is_close, "{found:?}\n{expected:?}");
}
