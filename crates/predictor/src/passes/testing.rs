//! Small models, checked to give the same results with and without optimisation.

use std::collections::HashSet;

use doppio_cpu_backend as _;
use doppio_proto::{Argument, NetDef, OperatorDef};
use doppio_tensor::Tensor;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::{Predictor, PredictorOptions};

/// A model with the one input `x`.
pub(super) struct Model {
    init: NetDef,
    predict: NetDef,
    input: Tensor,
    rng: SmallRng,
}

impl Model {
    pub(super) fn new(input_shape: &[usize]) -> Self {
        let (init, predict, input) = Default::default();
        let mut model = Self { init, predict, input, rng: SmallRng::seed_from_u64(1) };
        model.input = Tensor::from_slice(input_shape, &model.random(input_shape, -1.0)).unwrap();
        model
    }

    fn random(&mut self, shape: &[usize], low: f32) -> Vec<f32> {
        (0..shape.iter().product()).map(|_| self.rng.random_range(low..1.0)).collect()
    }

    /// A whole number becomes an integer argument.
    pub(super) fn number((name, value): (&str, f32)) -> Argument {
        if value.fract() == 0.0 {
            Argument::new(name, value as i64)
        } else {
            Argument::new(name, value)
        }
    }

    /// Vectors are positive, so that they can be variances.
    pub(super) fn named_weight(&mut self, name: &str, shape: &[usize]) {
        let values = self.random(shape, if shape.len() == 1 { 0.1 } else { -1.0 });
        let fill = OperatorDef::new("GivenTensorFill", OperatorDef::NO_BLOBS, [name]);
        self.init.op.push(fill.with_arg("shape", shape).with_arg("values", values));
    }

    pub(super) fn weight(&mut self, shape: &[usize]) -> String {
        let name = format!("weight{}", self.init.op.len());
        self.named_weight(&name, shape);
        name
    }

    pub(super) fn op<const N: usize>(
        &mut self,
        op_type: &str,
        inputs: [&str; N],
        output: &str,
    ) -> &mut OperatorDef {
        self.predict.op.push_mut(OperatorDef::new(op_type, inputs, [output]))
    }

    /// A convolution with a bias, padded by half its kernel.
    pub(super) fn conv(
        &mut self,
        input: &str,
        output: &str,
        [filters, depth, kernel]: [usize; 3],
    ) -> &mut OperatorDef {
        let (filter, bias) =
            (self.weight(&[filters, depth, kernel, kernel]), self.weight(&[filters]));
        let conv = OperatorDef::new("Conv", [input, &filter, &bias], [output]);
        self.predict.op.push_mut(conv.with_arg("kernel", kernel).with_arg("pad", kernel / 2))
    }

    pub(super) fn batch_norm(&mut self, blob: &str, channels: usize) {
        let [scale, bias, mean, variance] = [(); 4].map(|()| self.weight(&[channels]));
        self.op("SpatialBN", [blob, &scale, &bias, &mean, &variance], blob).set_arg("is_test", 1);
    }

    pub(super) fn concat(&mut self, inputs: &[&str], output: &str) -> &mut OperatorDef {
        self.predict.op.push_mut(OperatorDef::new("Concat", inputs, [output, "sizes"]))
    }

    #[track_caller]
    fn optimized(&self, outputs: &[&str]) -> Predictor {
        let load = |optimize| {
            let predict = self.predict.clone().with_outputs(outputs);
            PredictorOptions::new().optimize(optimize).load(self.init.clone(), predict).unwrap()
        };
        let (expected, optimized) = (load(false).run(&[&self.input]).unwrap(), load(true));
        // The second run finds the buffers dirty.
        for _ in 0..2 {
            for (found, expected) in optimized.run(&[&self.input]).unwrap().iter().zip(&expected) {
                assert_eq!(found.shape(), expected.shape());
                let (found, expected) =
                    (found.data::<f32>().unwrap(), expected.data::<f32>().unwrap());
                let scale = expected.iter().fold(1.0, |max, value| value.abs().max(max));
                assert!(
                    found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-4 * scale),
                    "{found:?}\n{expected:?}"
                );
            }
        }
        optimized
    }

    #[track_caller]
    pub(super) fn optimized_types(&self, outputs: &[&str]) -> Vec<String> {
        self.optimized(outputs).net().op.iter().map(|op| op.r#type().to_owned()).collect()
    }

    /// The types, without layout conversions.
    #[track_caller]
    pub(super) fn optimized_layers(&self, outputs: &[&str]) -> Vec<String> {
        self.optimized_types(outputs)
            .into_iter()
            .filter(|name| name != "NCHW2NHWC" && name != "NHWC2NCHW")
            .collect()
    }

    #[track_caller]
    pub(super) fn buffer_count(&self, outputs: &[&str]) -> usize {
        self.optimized(outputs)
            .program
            .buffers
            .iter()
            .map(|(_, buffer)| buffer)
            .collect::<HashSet<_>>()
            .len()
    }
}
