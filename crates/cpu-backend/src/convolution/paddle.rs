//! The gradients of a convolution as Paddle has them, one a call.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, Function, register_function};
use doppio_signatures::convolution::{ConvGradFilter, ConvGradInput};

use super::filters::Weights;
use super::folding::Folded;

register_function!(ConvGradInput, Cpu, Folded::default());
register_function!(ConvGradFilter, Cpu, Folded::default());

impl Function<ConvGradInput> for Folded {
    fn calc(
        &mut self,
        gradient: &ConvGradInput,
        inputs: &[BufferArg],
        outputs: &mut [BufferMut],
    ) -> Result<()> {
        let geometry = gradient.geometry(inputs, Some(outputs[0].shape()))?;
        let filter = Weights::of(&inputs[1])?;
        self.spread(&geometry, inputs[0].data()?, filter, None, outputs[0].data_mut()?)
    }
}

impl Function<ConvGradFilter> for Folded {
    fn calc(
        &mut self,
        gradient: &ConvGradFilter,
        inputs: &[BufferArg],
        outputs: &mut [BufferMut],
    ) -> Result<()> {
        let geometry = gradient.geometry(inputs, outputs[0].shape())?;
        self.correlate(&geometry, inputs[1].data()?, inputs[0].data()?, outputs[0].data_mut()?)
    }
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::Role::{Input, OutputGrad};
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;

    use crate::convolution::reference::{Layer, PLAIN};

    const STRIDED: Layer = Layer { stride: &[2, 3], pads: &[1, 2, 1, 2], ..PLAIN };
    const GROUPED: Layer = Layer { channels: [4, 6], groups: 2, dilation: &[2, 1], ..STRIDED };
    const DEPTHWISE: Layer = Layer { channels: [3, 6], groups: 3, ..STRIDED };

    register_cases!(|| {
        vec![
            with_gradients("GemmConv", STRIDED, &[5, 3, 3, 2]),
            with_gradients("GemmConv", GROUPED, &[2, 3, 2, 3, 2]),
            with_gradients("DepthwiseConv", DEPTHWISE, &[3, 2, 1, 3, 2]),
            with_gradients("DepthwiseConv", Layer { channels: [3, 3], ..DEPTHWISE }, &[3, 1, 3, 2]),
            forward("NaiveConv", PLAIN, &[5, 3, 3, 2]),
            forward("NNPACKConv", GROUPED, &[6, 2, 3, 2]).key("algo", "auto"),
            forward("NeonDepthwiseConv", DEPTHWISE, &[6, 1, 3, 2]),
            transposed(&[6, 1, 3, 2]),
            transposed(&[3, 2, 1, 3, 2]),
        ]
    });

    fn with_keys(case: Case, layer: &Layer) -> Case {
        case.key("strides", layer.stride)
            .key("paddings", &layer.pads[..2])
            .key("dilations", layer.dilation)
            .key("groups", layer.groups)
    }

    fn forward(name: &str, layer: Layer, filter: &[usize]) -> Case {
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            layer.convolve(&inputs[0], &inputs[1], None, &mut outputs[0])
        };
        with_keys(Case::new(name, [layer.input(), uniform(filter)], reference), &layer)
    }

    fn with_gradients(name: &str, layer: Layer, filter: &[usize]) -> Case {
        forward(name, layer, filter)
            .backward(&format!("{name}GradInput"), &[OutputGrad(0), Input(1)], &[0])
            .backward(&format!("{name}GradFilter"), &[OutputGrad(0), Input(0)], &[1])
    }

    fn transposed(filter: &[usize]) -> Case {
        let layer = Layer { channels: [6, 3], size: &[5, 7], ..DEPTHWISE };
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            layer.spread(&inputs[0], &inputs[1], None, &mut outputs[0])
        };
        let inputs = [layer.output(), uniform(filter)];
        with_keys(Case::new("NeonDepthwiseConvTranspose", inputs, reference), &layer)
    }
}
