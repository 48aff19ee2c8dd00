//! The maximum or mean of each window.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_signatures::pooling::{Pool, PoolGradient, Reduction};

use crate::call::Call;
use crate::generated::enums::Pooling;
use crate::generated::kernels;
use crate::parameters::Window;

register_function!(Pool, Cuda, pool);
register_function!(PoolGradient, Cuda, pool_gradient);

fn describe(pool: &Pool, x: &BufferArg) -> Result<(Window, Pooling)> {
    let kind = match pool.reduction {
        Reduction::Max => Pooling::Max,
        Reduction::Average { count_padding: false } => Pooling::Average,
        Reduction::Average { count_padding: true } => Pooling::AverageWithPadding,
    };
    Ok((pool.window.slide(x)?.into(), kind))
}

fn pool(pool: &Pool, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let (window, kind) = describe(pool, &inputs[0])?;
    let ([x], [y]) = gpu.arrays();
    kernels::pool(&gpu, y.len(), &window, kind, x, y)
}

fn pool_gradient(
    how: &PoolGradient,
    inputs: &[BufferArg],
    outputs: &mut [BufferMut],
) -> Result<()> {
    let gpu = Call::new(inputs, outputs)?;
    let (window, kind) = describe(&how.0, &inputs[0])?;
    let ([x, y, dy], [dx]) = gpu.arrays();
    kernels::pool_gradient(&gpu, dx.len(), &window, kind, x, y, dy, dx)
}
