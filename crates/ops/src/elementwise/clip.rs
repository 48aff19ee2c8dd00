//! Limiting elements to a range.

use doppio_net::gradient::from_output;
use doppio_net::register_operator;

use crate::FunctionOp;

register_operator! {
    /// Limits each element to `[min, max]`.
    Clip = FunctionOp::new, inputs: 1, outputs: 1, pure: true, in_place: [(0, 0)], gradient: from_output,
        args: [("min", "The lower limit. Default: none."), ("max", "The upper limit. Default: none.")];
    /// `y, dy → dx` of `Clip`.
    ClipGradient = FunctionOp::new, inputs: 2, outputs: 1, pure: true;
}

#[cfg(test)]
mod tests {
    use doppio_tensor::Tensor;

    use crate::testing::{Run, tensor};

    #[test]
    fn limits_and_differentiates() {
        let run =
            Run::new("Clip", [tensor(&[3], [-2.0f32, 0.25, 9.0])]).arg("min", -1).arg("max", 0.5);
        assert_eq!(run.output(), tensor(&[3], [-1.0f32, 0.25, 0.5]));
        run.check_gradient(&[0]);
    }

    #[test]
    fn float64_is_refused_with_a_hint() {
        let error = Run::new("Clip", [Tensor::scalar(1.0f64)]).error();
        assert!(error.contains("`x0`: expected float32, found float64 (NumPy's"), "{error}");
    }
}
