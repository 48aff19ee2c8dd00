//! Any registered function as an operator.

use anyhow::Result;
use doppio_function_registry::BoundFunction;
use doppio_net::{OpContext, register_operator};

use crate::{FunctionOp, config_from_args};

register_operator! {
    /// Calls a registered function with the operator's inputs, outputs and other arguments. A tensor
    /// that has sequence offsets is passed as a sequence.
    Function = bind, inputs: 0.., outputs: 1.., args: [
        ("function", "The function's name."),
        ("output_shape_N", "The shape of output N, for a function that is sized by its outputs."),
    ];
}

fn bind(cx: &OpContext) -> Result<FunctionOp> {
    let name = cx.required_arg::<String>("function")?;
    let mut function = BoundFunction::new(&name, cx.device(), &config_from_args(cx.def())?)?;
    for output in 0..cx.outputs().len() {
        if let Some(shape) = cx.arg::<Vec<usize>>(&format!("output_shape_{output}"))? {
            function = function.with_output_shape(output, &shape);
        }
    }
    Ok(FunctionOp::from_bound(cx, function))
}

#[cfg(test)]
mod tests {
    use crate::testing::{Run, tensor};

    #[test]
    fn sequence_offsets_pass_through_a_function() {
        let mut x = tensor(&[3, 1], [1.0f32, 2.0, 4.0]);
        let filter = tensor(&[2, 1], [1.0f32, 10.0]);
        let run = |x| Run::new("Function", [x, filter.clone()]).arg("function", "RowConv");
        assert!(run(x.clone()).error().contains("`x0`: expected a sequence"));

        let mut expected = tensor(&[3, 1], [21.0f32, 2.0, 4.0]);
        for rows in [&mut x, &mut expected] {
            rows.set_offsets(&[vec![0, 2, 3]]).unwrap();
        }
        assert_eq!(run(x).output(), expected);
    }

    #[test]
    fn an_argument_sizes_an_output_that_the_inputs_do_not() {
        let x = tensor(&[1, 1, 2, 2], [1.0f32, 2.0, 3.0, 4.0]);
        let run =
            Run::new("Function", [x]).arg("function", "Crop-CPU").arg("crop_corner", [0, 0, 0, 1]);
        assert!(run.error().contains("shape must be given"));
        assert_eq!(
            run.arg("output_shape_0", [1, 1, 2, 1]).output(),
            tensor(&[1, 1, 2, 1], [2.0f32, 4.0])
        );
    }
}
