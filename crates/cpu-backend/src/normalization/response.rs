//! Local response normalisation.

use anyhow::Result;
use doppio_function_registry::{ArgSpec, BufferArg, BufferMut, register_function};
use doppio_kernels::normalization::Response;
use doppio_kernels::with_scratch;
use doppio_signatures::normalization::{ResponseNorm, ResponseNormGradient};

use super::whole_batch;
use crate::arguments::{floats, floats_mut};

register_function!(ResponseNorm, Cpu, response_norm);
register_function!(ResponseNormGradient, Cpu, response_norm_gradient);

fn kernel(norm: &ResponseNorm, x: &ArgSpec) -> Result<Response> {
    let &ResponseNorm { axis, reach, bias, scale, power } = norm;
    Ok(Response { channels: whole_batch(axis.planes(x)?), reach, bias, scale, power })
}

fn response_norm(
    norm: &ResponseNorm,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (kernel, x, [y, kept]) =
        (kernel(norm, &inputs[0])?, inputs[0].data()?, floats_mut(outputs)?);
    with_scratch(x.len() - kept.len(), |unkept| {
        let denominators = if kept.is_empty() { unkept } else { kept };
        kernel.denominators(x, denominators);
        kernel.normalize(x, denominators, y);
    });
    Ok(())
}

fn response_norm_gradient(
    ResponseNormGradient(norm): &ResponseNormGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let (kernel, dx) = (kernel(norm, &inputs[0])?, outputs[0].data_mut()?);
    match floats(inputs)? {
        [x, y, dy, []] => with_scratch(x.len(), |denominators| {
            kernel.denominators(x, denominators);
            kernel.gradient([x, y, dy, denominators], dx);
        }),
        arrays => kernel.gradient(arrays, dx),
    }
    Ok(())
}
