//! Dividing rows by the root of their mean square.

use anyhow::Result;
use doppio_function_registry::{BufferArg, BufferMut, register_function};
use doppio_kernels::normalization::RowNorm;
use doppio_signatures::normalization::RmsNorm;

use crate::arguments::floats;

register_function!(RmsNorm, Cpu, rms_norm);

fn rms_norm(norm: &RmsNorm, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
    let [x, scale] = floats(inputs)?;
    let norm = RowNorm {
        columns: scale.len(),
        centers: false,
        epsilon: norm.epsilon,
        scale: Some(scale),
        bias: None,
    };
    norm.apply(x, outputs[0].data_mut()?, [&mut [], &mut []]);
    Ok(())
}

#[cfg(any(test, feature = "testing"))]
mod cases {
    use doppio_function_registry::register_cases;
    use doppio_function_registry::testing::{Case, uniform};
    use doppio_tensor::Tensor;

    register_cases!(|| [[3, 37], [0, 4], [70, 1000]].map(case).into());

    fn case([rows, columns]: [usize; 2]) -> Case {
        let reference = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
            let scale = inputs[1].data::<f32>()?;
            let mut y = Vec::new();
            for row in inputs[0].data::<f32>()?.chunks(columns) {
                let root = (row.iter().map(|x| x * x).sum::<f32>() / columns as f32 + 0.5).sqrt();
                y.extend(row.iter().zip(scale).map(|(x, scale)| x / root * scale));
            }
            outputs[0].assign(&[rows, columns], &y)
        };
        let inputs = [uniform(&[rows, columns]), uniform(&[columns])];
        Case::new("RmsNorm", inputs, reference).key("epsilon", 0.5)
    }
}
