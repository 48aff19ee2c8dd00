//! The maximum or mean of each window.

use doppio_net::gradient::Role::{Input, Output, OutputGrad};
use doppio_net::gradient::calls;

use crate::register_function_operator;

register_function_operator! {
    MaxPool | MaxPool1D | MaxPool2D | MaxPool3D = MaxPool,
        gradient: calls([Input(0), Output(0), OutputGrad(0)], [0]);
    MaxPoolGradient | MaxPool1DGradient | MaxPool2DGradient | MaxPool3DGradient = MaxPoolGradient;

    AveragePool | AveragePool1D | AveragePool2D | AveragePool3D = AveragePool,
        gradient: calls([Input(0), Output(0), OutputGrad(0)], [0]);
    AveragePoolGradient | AveragePool1DGradient | AveragePool2DGradient | AveragePool3DGradient
        = AveragePoolGradient;
}

#[cfg(test)]
mod tests {
    use doppio_function_registry::testing::distinct;

    use crate::testing::{Run, tensor};

    fn line(op_type: &str) -> Run {
        Run::new(op_type, [tensor(&[1, 1, 6], [1.0f32, 5.0, 3.0, 2.0, 4.0, 8.0])])
    }

    #[test]
    fn legacy_padding_places_windows_as_caffe2_does() {
        let rounded_up = |op| line(op).arg("kernel", 3).arg("stride", 2).arg("legacy_pad", 3);
        let cases: [(_, &[f32]); 5] = [
            (rounded_up("MaxPool"), &[5.0, 4.0, 8.0]),
            (rounded_up("AveragePool"), &[3.0, 3.0, 6.0]),
            (rounded_up("AveragePool").arg("count_include_pad", 1), &[3.0, 3.0, 4.0]),
            (line("MaxPool").arg("kernel", 1).arg("stride", 3).arg("legacy_pad", 2), &[5.0, 4.0]),
            (line("MaxPool").arg("global_pooling", 1), &[8.0]),
        ];
        for (run, expected) in cases {
            assert_eq!(run.output(), tensor(&[1, 1, expected.len()], expected));
        }
    }

    #[test]
    fn gradients_match_finite_differences() {
        let shapes: [(_, &[usize]); 4] = [
            ("", &[2, 3, 5, 4]),
            ("1D", &[2, 3, 5]),
            ("2D", &[1, 4, 4, 4]),
            ("3D", &[1, 3, 3, 4, 3]),
        ];
        for (suffix, shape) in shapes {
            for (kind, order) in [("Max", "NCHW"), ("Max", "NHWC"), ("Average", "NHWC")] {
                let run = Run::new(&format!("{kind}Pool{suffix}"), [distinct(shape)]);
                let run = run.arg("order", order).arg("kernel", 3).arg("stride", 2).arg("pad", 1);
                run.check_gradient(&[0]);
            }
        }
    }

    #[test]
    fn bad_windows_are_refused() {
        let cases = [
            (line("MaxPool").arg("kernel", 2).arg("pad", 2), "`pad` must be less than `kernel`"),
            (line("MaxPool").arg("kernel", 2).arg("dilation", 2), "takes no `dilation`"),
            (line("MaxPool").arg("kernel", 7), "`x0`: a window that spans 7 does not fit"),
            (line("MaxPool").arg("kernels", vec![2, 2]), "`x0`: expected 4 dimensions"),
            (line("MaxPool").arg("global_pooling", 1).arg("stride", 2), "takes no `pad`, `stride`"),
        ];
        for (run, expected) in cases {
            run.fails_with(expected);
        }
    }
}
