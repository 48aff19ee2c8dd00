//! Cases of functions of one tensor.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use doppio_function_registry::register_cases;
use doppio_function_registry::testing::Role::{self, Input, Output, OutputGrad};
use doppio_function_registry::testing::{Case, distinct, uniform_in};
use doppio_tensor::{DType, Tensor};

use super::{converted, reference};

register_cases!(|| {
    let shapes = [&[][..], &[0], &[5, 13]];
    let long = case("Tanh", &distinct(&[9001]), f64::tanh, NONE);
    shapes.into_iter().flat_map(floats).chain(other_types()).chain([long]).collect()
});

const NONE: &[Role] = &[];
const X_DY: &[Role] = &[Input(0), OutputGrad(0)];
const Y_DY: &[Role] = &[Output(0), OutputGrad(0)];
const DY_X: &[Role] = &[OutputGrad(0), Input(0)];
const DY_Y: &[Role] = &[OutputGrad(0), Output(0)];
const X_Y_DY: &[Role] = &[Input(0), Output(0), OutputGrad(0)];

fn case(name: &str, x: &Tensor, formula: impl Fn(f64) -> f64 + 'static, gradient: &[Role]) -> Case {
    let reference = reference(move |inputs| inputs[0].mapv(&formula));
    let case = Case::new(name, [x.clone()], reference).in_place(0, 0);
    if gradient.is_empty() {
        case
    } else {
        case.backward(&format!("{name}Gradient"), gradient, &[0])
    }
}

fn sign(x: f64) -> f64 {
    if x == 0.0 { 0.0 } else { x.signum() }
}

fn fast_gelu(x: f64) -> f64 {
    x / 2.0 * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

fn floats(shape: &[usize]) -> Vec<Case> {
    let any = &distinct(shape);
    let unit = &uniform_in(shape, 0.2, 0.8);
    let positive = &uniform_in(shape, 0.5, 4.0);
    let elu = |x: f64| if x < 0.0 { 0.7 * (x.exp() - 1.0) } else { x };
    let mut cases = vec![
        case("Abs", any, f64::abs, X_DY),
        case("Ceil", any, f64::ceil, NONE),
        case("Clip", any, |x| x.clamp(-0.5, 0.25), Y_DY).key("min", -0.5).key("max", 0.25),
        case("Cube", any, |x| x.powi(3), DY_X),
        case("Elu", any, elu, Y_DY).key("alpha", 0.7),
        case("Erf", any, libm::erf, X_DY),
        case("Exp", any, f64::exp, NONE),
        case("Floor", any, f64::floor, NONE),
        case("Gelu", any, |x| x / 2.0 * (1.0 + libm::erf(x / SQRT_2)), DY_X),
        case("Gelu", any, fast_gelu, DY_X).key("fast_gelu", true),
        case("HardSigmoid", any, |x| (x / 2.0 + 0.5).clamp(0.0, 1.0), Y_DY).key("alpha", 0.5),
        case("LeakyRelu", any, |x| x.max(0.25 * x), Y_DY).key("alpha", 0.25),
        case("Log", positive, f64::ln, NONE),
        case("Log1p", positive, f64::ln_1p, X_DY),
        case("Logit", unit, |x| (x / (1.0 - x)).ln(), X_DY),
        case("Negative", any, |x| -x, NONE),
        case("Reciprocal", positive, f64::recip, Y_DY),
        case("Relu", any, |x| x.max(0.0), Y_DY),
        case("ReluN", any, |x| x.clamp(0.0, 1.0), Y_DY).key("n", 1),
        case("Rsqrt", positive, |x| x.powf(-0.5), DY_Y),
        case("Scale", any, |x| 2.5 * x, NONE).key("scale", 2.5),
        case("Selu", any, move |x| 1.5 * elu(x), Y_DY).key("alpha", 0.7).key("scale", 1.5),
        case("Sigmoid", any, |x| 1.0 / (1.0 + (-x).exp()), Y_DY),
        case("Sign", any, sign, NONE),
        case("Softplus", any, |x| (1.0 + x.exp()).ln(), Y_DY),
        case("Softsign", any, |x| x / (1.0 + x.abs()), X_DY),
        case("Sqr", any, |x| x * x, NONE),
        case("Sqrt", positive, f64::sqrt, NONE),
        case("Swish", any, |x| x / (1.0 + (-x).exp()), X_Y_DY),
        case("Tanh", any, f64::tanh, Y_DY),
        case("ThresholdedRelu", any, |x| if x > -0.5 { x } else { 0.0 }, Y_DY).key("alpha", -0.5),
    ];
    let power = |exponent| {
        case("PowScalar", positive, move |x| x.powf(exponent), NONE).key("exponent", exponent)
    };
    cases.extend([-1.0, -0.5, 0.0, 0.5, 1.0, 1.7, 2.0, 3.0].map(power));
    cases
}

fn other_types() -> Vec<Case> {
    let whole = |dtype| converted(&distinct(&[21]), dtype, |x| (x * 16.0).floor());
    let mut cases = vec![
        case("Scale", &whole(DType::F64), |x| 2.5 * x, NONE).key("scale", 2.5),
        case("Sqrt", &converted(&distinct(&[9]), DType::F64, f64::abs), f64::sqrt, NONE),
    ];
    for x in [DType::F64, DType::I32, DType::I64].map(whole) {
        cases.extend([
            case("Cube", &x, |x| x.powi(3), NONE),
            case("Negative", &x, |x| -x, NONE),
            case("Sign", &x, sign, NONE),
        ]);
    }
    cases
}
