//! The convolution that a predictor puts in place of `Conv` and what follows it.

use crate::register_function_operator;

register_function_operator! {
    PackConvFilter | PackedConv;
}

#[cfg(test)]
mod tests {
    use doppio_net::WorkspaceExt;
    use doppio_proto::OperatorDef;
    use doppio_tensor::Tensor;
    use doppio_workspace::Workspace;

    use crate::testing::{Run, tensor};

    /// Computes `2 * x + 1` on two pixels of one channel, into a blob `y` that holds `old`.
    fn run(old: Tensor, inputs: &[&str], args: &[(&str, i64)]) -> Vec<f32> {
        let workspace = Workspace::new();
        let packed = Run::new("PackConvFilter", [tensor(&[1, 1, 1, 1], [2.0f32])]).output();
        workspace.feed("packed", packed);
        workspace.feed("x", tensor(&[1, 1, 2, 1], [1.0f32, -3.0]));
        workspace.feed("bias", tensor(&[1], [1.0f32]));
        workspace.feed("copy", old.clone());
        workspace.feed("y", old);
        let mut def = OperatorDef::new("PackedConv", inputs, ["y"])
            .with_arg("kernel", 1)
            .with_arg("filter_shape", vec![1; 4]);
        args.iter().for_each(|&(name, value)| def.set_arg(name, value));
        workspace.run_operator_once(&def).unwrap();
        workspace.fetch("y").unwrap().data().unwrap().to_vec()
    }

    #[test]
    fn the_residual_may_be_the_output_and_the_input_too() {
        let old = || tensor(&[1, 1, 2, 1], [10.0f32, 2.0]);
        assert_eq!(run(old(), &["x", "packed", "bias", "y"], &[("min", 0)]), [13.0, 0.0]);
        assert_eq!(run(old(), &["y", "packed", "bias", "y"], &[]), [31.0, 7.0]);
    }

    #[test]
    fn a_slice_of_channels_leaves_the_others_alone() {
        let old = || tensor(&[1, 1, 2, 3], [10.0f32, 20.0, 30.0, 40.0, 50.0, 60.0]);
        let slice = [("channel_offset", 1), ("total_channels", 3)];
        let cases: [(&[&str], _); 4] = [
            (&[], [3.0, -5.0]),
            (&["x"], [4.0, -8.0]),
            (&["y"], [23.0, 45.0]),
            (&["copy"], [23.0, 45.0]),
        ];
        for (residual, [first, second]) in cases {
            let inputs = [&["x", "packed", "bias"], residual].concat();
            assert_eq!(run(old(), &inputs, &slice), [10.0, first, 30.0, 40.0, second, 60.0]);
        }
    }
}
