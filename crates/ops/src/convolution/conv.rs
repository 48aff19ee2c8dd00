//! Convolution of images with a filter, and its transpose.

use anyhow::Result;
use doppio_net::gradient::Backward;

use crate::register_function_operator;

const NO_INPUT_GRADIENT: (&str, &str) =
    ("no_gradient_to_input", "Whether the backward pass leaves out `dx`. Default: 0.");

register_function_operator! {
    Conv | Conv1D | Conv2D | Conv3D = Conv, args: [NO_INPUT_GRADIENT], gradient: gradient;
    ConvGradient | Conv1DGradient | Conv2DGradient | Conv3DGradient = ConvGradient;
    ConvRelu;
    ConvTranspose, args: [NO_INPUT_GRADIENT], gradient: gradient;
    ConvTransposeGradient;
    LC | LC1D | LC2D | LC3D = LC, args: [NO_INPUT_GRADIENT], gradient: gradient;
    LCGradient | LC1DGradient | LC2DGradient | LC3DGradient = LCGradient;
}

fn gradient(backward: &mut Backward) -> Result<()> {
    let forward = backward.forward();
    let mut outputs = Vec::from_iter((1..forward.input.len()).map(|i| backward.input_grad(i)));
    if !forward.get_arg(NO_INPUT_GRADIENT.0)?.unwrap_or(false) {
        outputs.push(backward.input_grad(0));
    }
    let inputs = [backward.input(0), backward.input(1), backward.output_grad(0)?];
    let op = backward.call(&format!("{}Gradient", forward.r#type()), &inputs, &outputs);
    // The inputs decide whether there is a bias. Caffe2 lists this argument first.
    op.arg.retain(|argument| argument.name() != "no_bias");
    if forward.input.len() == 2 {
        op.set_arg("no_bias", 1);
        op.arg.rotate_right(1);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use doppio_net::__private::differentiate;
    use doppio_net::WorkspaceExt;
    use doppio_net::gradient::Gradient;
    use doppio_proto::OperatorDef;
    use doppio_workspace::Workspace;

    use crate::testing::{Run, tensor};

    fn run(op_type: &str, shapes: &[&[usize]]) -> Run {
        Run::on_shapes(op_type, shapes).arg("kernel", 2)
    }

    #[test]
    fn gradients_match_finite_differences() {
        let with_bias = [
            run("Conv", &[&[2, 3, 4, 5], &[2, 3, 2, 2], &[2]]).arg("pad", 1),
            run("Conv1D", &[&[2, 7, 4], &[2, 2, 2], &[2]]).arg("order", "NHWC").arg("group", 2),
            run("ConvTranspose", &[&[2, 4, 3, 3], &[4, 1, 2, 2], &[2]]).arg("group", 2),
        ];
        with_bias.iter().for_each(|run| run.check_gradient(&[0, 1, 2]));
        let without_bias = [
            run("Conv2D", &[&[1, 2, 8, 8], &[3, 2, 2, 2]]).arg("stride", 4).arg("legacy_pad", 2),
            run("Conv3D", &[&[1, 2, 3, 4, 3], &[3, 2, 2, 2, 2]]).arg("dilation", 2),
            run("ConvTranspose", &[&[1, 2, 3, 3], &[2, 3, 2, 2]]).arg("stride", 2).arg("adj", 1),
        ];
        without_bias.iter().for_each(|run| run.check_gradient(&[0, 1]));
    }

    #[test]
    fn the_gradient_of_the_input_is_optional() {
        let def = OperatorDef::new("Conv", ["x", "w"], ["y"]).with_arg("no_gradient_to_input", 1);
        let (ops, gradients) = differentiate(&def, &[Some(Gradient::Dense("dy".into()))]).unwrap();
        assert_eq!((&ops[0].output[..], &gradients[0]), (&["w_grad".to_owned()][..], &None));
    }

    #[test]
    fn same_padding_centres_windows_that_leave_gaps() {
        let x = tensor(&[1, 1, 6], [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
        let run = Run::new("Conv", [x, tensor(&[1, 1, 1], [10.0f32])]).arg("kernel", 1);
        let y = run.arg("stride", 3).arg("legacy_pad", 2).output();
        assert_eq!(y, tensor(&[1, 1, 2], [20.0f32, 50.0]));
    }

    #[test]
    fn a_filter_that_changes_between_runs_is_packed_again() {
        let workspace = Workspace::new();
        workspace.feed("x", tensor(&[1, 1, 1, 1], [2.0f32]));
        for weight in [3.0f32, 4.0] {
            workspace.feed("w", tensor(&[1, 1, 1, 1], [weight]));
            for op_type in ["Conv", "ConvTranspose", "Conv", "ConvTranspose"] {
                let def = OperatorDef::new(op_type, ["x", "w"], ["y"]).with_arg("kernel", 1);
                workspace.run_operator_once(&def).unwrap();
                assert_eq!(workspace.fetch("y").unwrap().item::<f32>().unwrap(), 2.0 * weight);
            }
        }
    }

    #[test]
    fn bad_shapes_and_arguments_are_named() {
        let x: &[_] = &[1, 4, 3, 3];
        let w: &[_] = &[4, 4, 2, 2];
        let cases = [
            (run("Conv", &[x, &[4, 3, 2, 2]]), "`x1`: expected shape [4, 4, 2, 2], found"),
            (run("Conv", &[x, w, &[3]]), "`x2`: expected 4 elements"),
            (run("Conv", &[&[4, 3], w]), "`x0`: expected 3 to 5 dimensions"),
            (run("Conv", &[x, w]).arg("group", 3), "`x0`: expected channels that divide into 3"),
            (run("Conv", &[x, w]).arg("group", 0), "`group`: expected at least 1"),
            (run("Conv", &[x, w]).arg("order", "CHWN"), "`order`: expected \"NCHW\" or"),
            (run("Conv", &[x, w]).arg("pad", i32::MAX), "too many elements"),
            (run("ConvGradient", &[x, w, x]), "`x2`: expected shape [1, 4, 2, 2]"),
            (run("ConvTranspose", &[x, w]).arg("adj", 1), "less than the stride"),
            (run("ConvTranspose", &[x, w]).arg("pad", 3), "the pads exceed the result"),
        ];
        for (run, expected) in cases {
            run.fails_with(expected);
        }
    }
}
