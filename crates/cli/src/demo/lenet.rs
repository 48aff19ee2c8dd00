//! LeNet: two convolutions with pooling, then two fully connected layers.

use anyhow::{Result, ensure};
use doppio::prelude::*;
use doppio::proto::DeviceOption;

pub(super) const INPUT: &str = "images";
pub(super) const SCORES: &str = "scores";

pub(super) struct LeNet {
    /// Fills the parameters with seeded random values.
    pub(super) init: NetDef,
    /// The operators from [`INPUT`], in NHWC order, to [`SCORES`].
    pub(super) layers: Vec<OperatorDef>,
    pub(super) params: Vec<String>,
}

impl LeNet {
    pub(super) fn new(height: usize, width: usize, classes: usize) -> Result<Self> {
        ensure!(height.min(width) >= 4, "images of {height} by {width} pixels are too small");
        // Small images would be used up by unpadded windows of five.
        let (kernel, pad, hidden) = if height.min(width) >= 20 { (5, 0, 500) } else { (3, 1, 128) };
        let mut net = Self { init: NetDef::new("init"), layers: Vec::new(), params: Vec::new() };
        let mut input = INPUT;
        let mut size = [height, width];
        let mut depth = 1;
        let blocks = [("conv1", "pool1", "relu1", 20), ("conv2", "pool2", "relu2", 50)];
        for (conv, pooled, rectified, channels) in blocks {
            let convolve = net
                .weighted("Conv", input, conv, &[channels, kernel, kernel, depth])
                .with_arg("kernel", kernel)
                .with_arg("pad", pad)
                .with_arg("no_gradient_to_input", input == INPUT);
            let pool = OperatorDef::new("MaxPool", [conv], [pooled]).with_arg("kernel", 2);
            net.layers.extend(
                [convolve, pool.with_arg("stride", 2)].map(|op| op.with_arg("order", "NHWC")),
            );
            net.layers.push(OperatorDef::new("Relu", [pooled], [rectified]));
            input = rectified;
            size = size.map(|side| (side + 2 * pad - kernel).div_ceil(2));
            depth = channels;
        }
        let first = net.weighted("FC", input, "fc1", &[hidden, size[0] * size[1] * depth]);
        let last = net.weighted("FC", "fc1", SCORES, &[classes, hidden]);
        net.layers.extend([first, OperatorDef::new("Relu", ["fc1"], ["fc1"]), last]);
        Ok(net)
    }

    /// An operator with weights of `shape` and a bias, which are added to the parameters.
    fn weighted(
        &mut self,
        op_type: &str,
        input: &str,
        output: &str,
        shape: &[usize],
    ) -> OperatorDef {
        let [weights, bias] = ["w", "b"].map(|suffix| format!("{output}_{suffix}"));
        for (fill, name, shape) in
            [("XavierFill", &weights, shape), ("ConstantFill", &bias, &shape[..1])]
        {
            let seed = DeviceOption::default().with_random_seed(self.params.len() as u32);
            let fill = OperatorDef::new(fill, OperatorDef::NO_BLOBS, [name]);
            self.init.op.push(fill.with_arg("shape", shape).with_device(seed));
            self.params.push(name.clone());
        }
        OperatorDef::new(op_type, [input, &weights, &bias], [output])
    }
}
