//! Convolution of a raw filter.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, Function, register_function};
use doppio_kernels::conv::{Conv2d, Filter, Layout, conv2d_nchw, conv2d_nhwc};
use doppio_kernels::gemm::{Bias, Epilogue};
use doppio_kernels::{conv_planar, with_scratch};
use doppio_signatures::convolution::{Conv, Geometry};

use super::filters::Weights;
use super::folding::{Folded, Swap, flat, fold_input};
use super::layout;

register_function!(Conv, Cpu, Folded::default());

impl Function<Conv> for Folded {
    fn calc(&mut self, conv: &Conv, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
        let geometry = conv.keys.geometry(&inputs[0], &inputs[1])?;
        let epilogue = Epilogue {
            bias: inputs.get(2).map_or(Ok(Bias::None), |bias| bias.data().map(Bias::Columns))?,
            min: if conv.relu { 0.0 } else { f32::NEG_INFINITY },
            ..Epilogue::ASSIGN
        };
        let (x, filter) = (inputs[0].data()?, Weights::of(&inputs[1])?);
        self.convolve(&geometry, x, filter, &epilogue, outputs[0].data_mut()?)
    }
}

impl Folded {
    /// The epilogue may have a bias and limits.
    pub(super) fn convolve(
        &mut self,
        geometry: &Geometry,
        x: &[f32],
        filter: Weights,
        epilogue: &Epilogue,
        y: &mut [f32],
    ) -> Result<()> {
        if y.is_empty() {
            return Ok(());
        }
        let x = fold_input(geometry, x, &mut self.input)?;
        let data = Swap::of_filter(geometry).read(filter.data, &mut self.filter)?;
        Swap::of_output(geometry).write(y, &mut self.output, |y| {
            let filter = Weights { data, ..filter };
            convolve_flat(&flat(geometry), layout(geometry.order), x, filter, epilogue, y)
        })
    }
}

fn convolve_flat(
    conv: &Conv2d,
    layout: Layout,
    x: &[f32],
    filter: Weights,
    epilogue: &Epilogue,
    y: &mut [f32],
) -> Result<()> {
    if layout == Layout::Nchw && conv_planar::suits(conv) {
        conv_planar::convolve(conv, x, filter.data, y, epilogue);
        return Ok(());
    }
    let (shape, winograd) = (conv.filter(), conv.winograd());
    let len = winograd.map_or(shape.packed_len(), |winograd| winograd.filter_len(&shape));
    let prepare = |form: &mut [f32]| match winograd {
        None => shape.pack(filter.data, layout, form),
        Some(winograd) => with_scratch(shape.packed_len(), |packed| {
            shape.pack(filter.data, layout, packed);
            winograd.transform_filter(&shape, packed, form);
        }),
    };
    filter.with_form(&shape, (layout == Layout::Nchw, winograd), len, prepare, |form| {
        let form = match winograd {
            Some(kind) => Filter::Winograd(kind, form),
            None => Filter::Packed(form, filter.finiteness()),
        };
        match layout {
            Layout::Nchw => conv2d_nchw(conv, x, form, y, epilogue),
            Layout::Nhwc => conv2d_nhwc(conv, x, form, y, conv.out_channels, epilogue),
        }
    })
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::Role::{Input, OutputGrad};
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;

    use crate::convolution::reference::{Layer, layers};

    register_cases!(|| layers().flat_map(|layer| [conv(layer), conv_relu(layer)]).collect());

    fn conv(layer: Layer) -> Case {
        let inputs = [layer.input(), layer.filter(), uniform(&[layer.channels[1]])];
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            layer.convolve(&inputs[0], &inputs[1], inputs.get(2), &mut outputs[0])
        };
        layer.with_keys(Case::new("Conv", inputs, reference)).backward(
            "ConvGradient",
            &[Input(0), Input(1), OutputGrad(0)],
            &[1, 2, 0],
        )
    }

    fn conv_relu(layer: Layer) -> Case {
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            layer.convolve(&inputs[0], &inputs[1], None, &mut outputs[0])?;
            outputs[0].data_mut::<f32>()?.iter_mut().for_each(|y| *y = y.max(0.0));
            Ok(())
        };
        layer.with_keys(Case::new("ConvRelu", [layer.input(), layer.filter()], reference))
    }
}
