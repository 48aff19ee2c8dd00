//! The maximum or mean of each window.

use anyhow::Result;
use doppio_function_registry::{ArgSpec, BufferArg, BufferMut, register_function};
use doppio_kernels::pool;
use doppio_kernels::pool3d::{Axis, Pool3d};
use doppio_signatures::pooling::{Pool, PoolGradient, Reduction};

use crate::convolution::layout;

register_function!(Pool, Cpu, forward);
register_function!(PoolGradient, Cpu, backward);

fn forward(pool: &Pool, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    kernel(pool, &inputs[0])?.forward(inputs[0].data()?, outputs[0].data_mut()?);
    Ok(())
}

fn backward(pool: &PoolGradient, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let (x, y, dy) = (inputs[0].data()?, inputs[1].data()?, inputs[2].data()?);
    kernel(&pool.0, &inputs[0])?.backward(x, y, dy, outputs[0].data_mut()?);
    Ok(())
}

fn kernel(pool: &Pool, x: &ArgSpec) -> Result<Pool3d> {
    let geometry = pool.window.slide(x)?;
    Ok(Pool3d {
        layout: layout(geometry.order),
        batch: geometry.batch,
        channels: geometry.in_channels,
        axes: geometry.axes.map(|axis| Axis {
            input: axis.input,
            output: axis.output,
            kernel: axis.kernel,
            stride: axis.stride,
            start: axis.skip.cast_signed() - axis.pads[0].cast_signed(),
        }),
        reduction: reduction(pool.reduction),
    })
}

pub(crate) fn reduction(reduction: Reduction) -> pool::Reduction {
    match reduction {
        Reduction::Max => pool::Reduction::Max,
        Reduction::Average { count_padding } => pool::Reduction::Average { count_padding },
    }
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::Role::{Input, Output, OutputGrad};
    use doppio_function_registry::testing::{Case, distinct};
    use doppio_tensor::Tensor;

    use crate::convolution::reference::{Layer, PLAIN, layers};

    register_cases!(|| {
        let halving = Layer { kernel: &[2, 2], stride: &[2, 2], ..PLAIN };
        let global = Layer { kernel: PLAIN.size, ..PLAIN };
        let undilated = layers().filter(|layer| layer.dilation.iter().all(|&step| step == 1));
        let cases = |layer| {
            let layer = Layer { channels: [3, 3], groups: 3, ..layer };
            [
                case("MaxPool", layer, false),
                case("AveragePool", layer, false),
                case("AveragePool", layer, true),
            ]
        };
        undilated.chain([halving, global]).flat_map(cases).collect()
    });

    fn case(name: &'static str, layer: Layer, count_padding: bool) -> Case {
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            let x = inputs[0].data::<f32>()?;
            let y = outputs[0].resized(&layer.shape(layer.batch, 3, &layer.output_size()))?;
            let mut windows = vec![Vec::new(); y.len()];
            layer.for_each_product(|input, _, output| windows[output].push(x[input]));
            for (y, window) in y.iter_mut().zip(windows) {
                let count =
                    if count_padding { layer.kernel.iter().product() } else { window.len() };
                *y = match name {
                    "MaxPool" => window.into_iter().fold(f32::MIN, f32::max),
                    _ => window.iter().sum::<f32>() / count as f32,
                };
            }
            Ok(())
        };
        layer
            .with_keys(Case::new(name, [distinct(layer.input().shape())], reference))
            .key("count_include_pad", count_padding)
            .backward(&format!("{name}Gradient"), &[Input(0), Output(0), OutputGrad(0)], &[0])
    }
}
