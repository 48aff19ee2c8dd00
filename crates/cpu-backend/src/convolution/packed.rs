//! Convolution with a filter that is packed ahead of time.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, Function, register_function};
use doppio_kernels::conv::{Filter, FilterShape, conv2d_nhwc};
use doppio_kernels::gemm::{Bias, Epilogue};
use doppio_signatures::convolution::{PackConvFilter, PackedConv};

use super::filters::Weights;
use super::folding::{Folded, flat, fold_input};
use super::layout;

register_function!(PackConvFilter, Cpu, pack);
register_function!(PackedConv, Cpu, Folded::default(), in_place: true);

fn pack(keys: &PackConvFilter, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [out_channels, group_channels, height, width] = keys.dims(&inputs[0])?;
    let room = outputs[0].data_mut()?;
    if room.is_empty() {
        return Ok(());
    }
    let (groups, kernel) = (keys.groups, [height, width]);
    let shape = FilterShape { out_channels, in_channels: group_channels * groups, groups, kernel };
    let (packed, unused) = room.split_at_mut(shape.packed_len());
    shape.pack(inputs[0].data()?, layout(keys.order), packed);
    unused.fill(0.0);
    Ok(())
}

impl Function<PackedConv> for Folded {
    fn calc(
        &mut self,
        keys: &PackedConv,
        inputs: &[BufferArg],
        outputs: &mut [BufferMut],
    ) -> Result<()> {
        let geometry = keys.geometry(&inputs[0])?;
        let (y, stride) = (outputs[0].data_mut::<f32>()?, keys.total_channels);
        if y.is_empty() {
            return Ok(());
        }
        let conv = flat(&geometry).as_line();
        let channels = keys.channel_offset..keys.channel_offset + conv.out_channels;
        let bias = Bias::Columns(inputs[2].data()?);
        let PackedConv { min, max, hard_swish, .. } = *keys;
        let mut epilogue = Epilogue { bias, min, max, hard_swish, ..Epilogue::ASSIGN };
        match inputs.get(3) {
            None => {}
            Some(residual) if residual.held_by().is_some() => epilogue.accumulate = true,
            Some(residual) if residual.shape().last() == Some(&channels.len()) => {
                epilogue.residual = Some(residual.data()?);
            }
            Some(wider) => {
                for (from, to) in wider.data()?.chunks(stride).zip(y.chunks_mut(stride)) {
                    to[channels.clone()].copy_from_slice(&from[channels.clone()]);
                }
                epilogue.accumulate = true;
            }
        }

        let x = fold_input(&geometry, inputs[0].data()?, &mut self.input)?;
        let mut convolve = |filter: Filter| {
            conv2d_nhwc(&conv, x, filter, &mut y[channels.start..], stride, &epilogue);
        };
        let (shape, weights) = (conv.filter(), Weights::of(&inputs[1])?);
        let packed = &weights.data[..shape.packed_len()];
        let Some(winograd) = conv.winograd() else {
            convolve(Filter::Packed(packed, weights.finiteness()));
            return Ok(());
        };
        weights.with_form(
            &shape,
            winograd,
            winograd.filter_len(&shape),
            |form| winograd.transform_filter(&shape, packed, form),
            |form| convolve(Filter::Winograd(winograd, form)),
        )
    }
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use anyhow::Result;
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_function_registry::{BoundFunction, FuncConfig, register_cases};
    use doppio_tensor::{Device, Tensor};

    use crate::convolution::reference::{Layer, PLAIN, layers};

    const WINOGRAD: Layer = Layer {
        channels_last: true,
        batch: 1,
        channels: [24, 24],
        size: &[12, 12],
        kernel: &[3, 3],
        pads: &[1; 4],
        ..PLAIN
    };

    register_cases!(|| {
        let layers = layers().filter(|layer| layer.channels_last && layer.size.len() == 2);
        layers.chain([WINOGRAD]).map(fused).chain([depthwise_filter()]).collect()
    });

    /// Only this packed form is the same on every processor. The others show in `fused`.
    fn depthwise_filter() -> Case {
        let reference = |inputs: &[Tensor], outputs: &mut [Tensor]| {
            let taps_first = inputs[0].view::<f32>()?.permuted_axes(&[2, 3, 0, 1][..]);
            outputs[0].assign(&[30], &Vec::from_iter(taps_first.iter().copied()))
        };
        Case::new("PackConvFilter", [uniform(&[5, 1, 3, 2])], reference).key("group", 5)
    }

    fn pack(layer: &Layer, filter: &Tensor) -> Result<Tensor> {
        let config = FuncConfig::new().with("group", layer.groups)?.with("order", "NHWC")?;
        let mut packed = Tensor::default();
        BoundFunction::new("PackConvFilter", Device::Cpu, &config)?
            .calc_into(&[filter.into()], &mut [&mut packed])?;
        Ok(packed)
    }

    fn fused(layer: Layer) -> Case {
        let ([inputs, outputs], filter) = (layer.channels, layer.filter());
        let packed = pack(&layer, &filter).expect("the layer is valid");
        let residual = layer.output();
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            layer.convolve(&inputs[0], &filter, Some(&inputs[2]), &mut outputs[0])?;
            for (y, residual) in
                outputs[0].data_mut::<f32>()?.iter_mut().zip(inputs[3].data::<f32>()?)
            {
                *y = (*y + residual).clamp(-1.0, 2.0);
            }
            Ok(())
        };
        let arguments = [layer.input(), packed, uniform(&[outputs]), residual];
        layer
            .with_keys(Case::new("PackedConv", arguments, reference))
            .key("filter_shape", [outputs, inputs / layer.groups, layer.kernel[0], layer.kernel[1]])
            .key("min", -1.0)
            .key("max", 2.0)
            .in_place(3, 0)
    }
}
