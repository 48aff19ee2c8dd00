//! The gradients of a convolution. That of its input is also the transposed convolution.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, Function, register_function};
use doppio_kernels::conv_backward::{InputGradient, fill_channels, filter_gradient, sum_channels};
use doppio_kernels::gemm::Epilogue;
use doppio_signatures::convolution::{ConvGradient, ConvTranspose, Geometry};

use super::filters::Weights;
use super::folding::{Folded, Swap, flat, fold_input, for_each_run, input_room, is_flat};
use super::layout;

register_function!(ConvTranspose, Cpu, Folded::default());
register_function!(ConvGradient, Cpu, Folded::default());

impl Function<ConvTranspose> for Folded {
    fn calc(
        &mut self,
        ConvTranspose(keys): &ConvTranspose,
        inputs: &[BufferArg],
        outputs: &mut [BufferMut],
    ) -> Result<()> {
        let geometry = keys.transposed_geometry(&inputs[0], &inputs[1])?;
        let (filter, bias) = (Weights::of(&inputs[1])?, inputs.get(2).map(BufferArg::data));
        self.spread(&geometry, inputs[0].data()?, filter, bias.transpose()?, outputs[0].data_mut()?)
    }
}

impl Function<ConvGradient> for Folded {
    fn calc(
        &mut self,
        gradient: &ConvGradient,
        inputs: &[BufferArg],
        outputs: &mut [BufferMut],
    ) -> Result<()> {
        let geometry = &gradient.geometry(inputs)?;
        let (x, filter, dy) = (inputs[0].data()?, Weights::of(&inputs[1])?, inputs[2].data()?);
        let [before, after] = if gradient.transposed { [dy, x] } else { [x, dy] };
        self.correlate(geometry, before, after, outputs[0].data_mut()?)?;
        if let Some(bias) = outputs.get_mut(1).filter(|_| gradient.has_bias) {
            let pixels = geometry.order.split(&inputs[2])?.2.iter().product();
            sum_channels(layout(geometry.order), pixels, dy, bias.data_mut()?);
        }
        let Some(index) = gradient.input_gradient(outputs.len()) else { return Ok(()) };
        if gradient.transposed {
            self.convolve(geometry, dy, filter, &Epilogue::ASSIGN, outputs[index].data_mut()?)
        } else {
            self.spread(geometry, dy, filter, None, outputs[index].data_mut()?)
        }
    }
}

impl Folded {
    /// Writes the gradient of the filter.
    pub(super) fn correlate(
        &mut self,
        geometry: &Geometry,
        x: &[f32],
        dy: &[f32],
        dw: &mut [f32],
    ) -> Result<()> {
        if x.is_empty() || dy.is_empty() {
            dw.fill(0.0);
            return Ok(());
        }
        let x = fold_input(geometry, x, &mut self.input)?;
        let dy = Swap::of_output(geometry).read(dy, &mut self.output)?;
        Swap::of_filter(geometry).write(dw, &mut self.filter, |dw| {
            filter_gradient(&flat(geometry), layout(geometry.order), x, dy, dw);
            Ok(())
        })
    }

    /// Writes the gradient of the input, plus a bias.
    pub(super) fn spread(
        &mut self,
        geometry: &Geometry,
        dy: &[f32],
        filter: Weights,
        bias: Option<&[f32]>,
        dx: &mut [f32],
    ) -> Result<()> {
        let (conv, layout) = (flat(geometry), layout(geometry.order));
        let fill_with_bias = |dx: &mut [f32]| {
            fill_channels(layout, geometry.axes.iter().map(|axis| axis.input).product(), bias, dx);
        };
        if dx.is_empty() || dy.is_empty() {
            fill_with_bias(dx);
            return Ok(());
        }
        let dy = Swap::of_output(geometry).read(dy, &mut self.output)?;
        let raw = Swap::of_filter(geometry).read(filter.data, &mut self.filter)?;
        let plan = InputGradient::new(&conv, layout, dy);
        let compute = |bias, dx: &mut [f32]| {
            filter.with_form(
                &conv.filter(),
                plan.kind(),
                plan.filter_len(),
                |form| plan.prepare(raw, form),
                |form| plan.compute(dy, form, bias, dx),
            )
        };
        if is_flat(geometry) {
            return compute(bias, dx);
        }
        let folded = input_room(geometry, &mut self.input)?;
        compute(None, folded)?;
        fill_with_bias(dx);
        for_each_run(geometry, |to, from, len| {
            dx[to..][..len].iter_mut().zip(&folded[from..]).for_each(|(dx, term)| *dx += term);
        });
        Ok(())
    }
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::Role::{Input, OutputGrad};
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;

    use crate::convolution::reference::{Layer, layers};

    register_cases!(|| layers().map(transposed).collect());

    fn transposed(layer: Layer) -> Case {
        let inputs = [layer.output(), layer.filter(), uniform(&[layer.channels[0]])];
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            layer.spread(&inputs[0], &inputs[1], inputs.get(2), &mut outputs[0])
        };
        let adjs = (0..layer.size.len()).map(|axis| layer.slack(axis) % layer.stride[axis]);
        layer
            .with_keys(Case::new("ConvTranspose", inputs, reference))
            .key("adjs", Vec::from_iter(adjs))
            .backward("ConvTransposeGradient", &[Input(0), Input(1), OutputGrad(0)], &[1, 2, 0])
    }
}
