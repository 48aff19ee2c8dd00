//! Test cases that check all that a function and its operator declare.

pub(crate) use doppio_function_registry::__private::converted;
use doppio_function_registry::__private::reference;
use doppio_function_registry::find_function;
pub(crate) use doppio_function_registry::register_cases;
pub(crate) use doppio_function_registry::testing::distinct;
use doppio_function_registry::testing::{Case, uniform_in};
use doppio_tensor::ndarray::ArrayD;
use doppio_tensor::{DType, Tensor};

use crate::declarations;

/// A call with one output, which `formula` computes from the inputs. It also runs in place where
/// the signature allows that, and checks the declared gradient if the first input is `float32`.
pub(crate) fn case(
    name: &str,
    inputs: &[Tensor],
    formula: impl Fn(&[ArrayD<f64>]) -> ArrayD<f64> + 'static,
) -> Case {
    let function = find_function(name).expect("a case names a function");
    let mut case = Case::new(name, inputs, reference(formula));
    for input in (0..inputs.len()).filter(|&input| function.works_in_place(input, 0)) {
        case = case.in_place(input, 0);
    }
    match declarations().find(|operator| operator.name == name).and_then(|found| found.gradient) {
        Some((roles, of)) if inputs[0].dtype() == DType::F32 => {
            case.backward(&format!("{name}Gradient"), roles, of)
        }
        _ => case,
    }
}

/// A [`case`] of a function that applies `formula` to each element.
pub(crate) fn pointwise(name: &str, x: Tensor, formula: impl Fn(f64) -> f64 + 'static) -> Case {
    case(name, &[x], move |inputs| inputs[0].mapv(&formula))
}

/// [`pointwise`] cases of a scalar, an empty tensor and a matrix, of floats from `low` to `high`.
pub(crate) fn between(name: &str, [low, high]: [f32; 2], formula: fn(f64) -> f64) -> Vec<Case> {
    let shapes = [&[][..], &[0], &[5, 13]];
    shapes.map(|shape| pointwise(name, uniform_in(shape, low, high), formula)).into()
}

/// The whole numbers from -10 to 10, shuffled.
pub(crate) fn whole_numbers(dtype: DType) -> Tensor {
    converted(&distinct(&[21]), dtype, |x| (x * 16.0).floor())
}

/// Floats of which about half are NaN, and none is negative.
pub(crate) fn some_nans(dtype: DType) -> Tensor {
    converted(&distinct(&[9]), dtype, f64::sqrt)
}
