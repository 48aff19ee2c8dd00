//! Test cases that check all that a function and its operator declare.

use doppio_arity::Role;
pub(crate) use doppio_function_registry::__private::converted;
use doppio_function_registry::__private::reference;
use doppio_function_registry::find_function;
pub(crate) use doppio_function_registry::register_cases;
use doppio_function_registry::testing::{Case, uniform_in};
pub(crate) use doppio_function_registry::testing::{distinct, uniform};
use doppio_tensor::ndarray::{ArrayD, Axis, arr0};
use doppio_tensor::{DType, Element, Tensor};

use crate::declarations;

/// A call with one output, which `formula` computes from the inputs. It also runs in place where
/// the signature allows that, and checks the declared gradient if the first input is `float32`.
pub(crate) fn case(
    name: &str,
    inputs: &[Tensor],
    formula: impl Fn(&[ArrayD<f64>]) -> ArrayD<f64> + 'static,
) -> Case {
    declared(name, inputs, Case::new(name, inputs, reference(formula)))
}

/// A [`case`] whose output is a scalar.
pub(crate) fn scalar(
    name: &str,
    inputs: &[Tensor],
    formula: impl Fn(&[ArrayD<f64>]) -> f64 + 'static,
) -> Case {
    case(name, inputs, move |inputs| number(formula(inputs)))
}

/// A [`case`] with several outputs.
pub(crate) fn several<const N: usize>(
    name: &str,
    inputs: &[Tensor],
    formula: impl Fn(&[ArrayD<f64>]) -> [ArrayD<f64>; N] + 'static,
) -> Case {
    let each = move |inputs: &[Tensor], outputs: &mut [Tensor]| {
        (0..N).try_for_each(|output| {
            reference(|inputs| formula(inputs)[output].clone())(inputs, &mut outputs[output..])
        })
    };
    declared(name, inputs, Case::new(name, inputs, each).outputs(N))
}

/// A call whose outputs must have these elements. It checks no gradient.
pub(crate) fn known<const N: usize>(name: &str, inputs: &[Tensor], expected: [&[f64]; N]) -> Case {
    let expected = expected.map(<[f64]>::to_vec);
    let each = move |_: &[Tensor], outputs: &mut [Tensor]| {
        for (output, elements) in expected.iter().enumerate() {
            let values = ArrayD::from_shape_vec(outputs[output].shape(), elements.clone())?;
            reference(|_| values.clone())(&[], &mut outputs[output..])?;
        }
        Ok(())
    };
    also_in_place(name, inputs, Case::new(name, inputs, each).outputs(N))
}

fn also_in_place(name: &str, inputs: &[Tensor], mut case: Case) -> Case {
    let function = find_function(name).expect("a case names a function");
    for input in (0..inputs.len()).filter(|&input| function.works_in_place(input, 0)) {
        case = case.in_place(input, 0);
    }
    case
}

/// Adds the checks that follow from what the function and its operator declare.
fn declared(name: &str, inputs: &[Tensor], case: Case) -> Case {
    let case = also_in_place(name, inputs, case);
    match declarations().find(|operator| operator.name == name).and_then(|found| found.gradient) {
        Some((backward, roles, of)) if inputs[0].dtype() == DType::F32 => {
            let mut roles = roles.to_vec();
            roles.retain(|&role| !matches!(role, Role::Input(input) if input >= inputs.len()));
            case.backward(backward, &roles, of)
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

pub(crate) fn tensor<T: Element>(shape: &[usize], values: &[T]) -> Tensor {
    Tensor::from_slice(shape, values).expect("the values fill the shape")
}

pub(crate) fn vector<T: Element, const N: usize>(values: [T; N]) -> Tensor {
    tensor(&[N], &values)
}

pub(crate) fn floats<const N: usize>(values: [f32; N]) -> Tensor {
    vector(values)
}

pub(crate) fn matrix<T: Element, const M: usize, const N: usize>(rows: [[T; N]; M]) -> Tensor {
    tensor(&[M, N], rows.as_flattened())
}

pub(crate) fn number(value: f64) -> ArrayD<f64> {
    arr0(value).into_dyn()
}

/// The box of `x` that starts at `corner` and has this shape.
pub(crate) fn window(x: &ArrayD<f64>, corner: &[usize], shape: &[usize]) -> ArrayD<f64> {
    let ends = |axis: usize| corner[axis]..corner[axis] + shape[axis];
    x.slice_each_axis(|along| ends(along.axis.0).into()).to_owned()
}

/// The softmax over each group of so many neighbouring channels.
pub(crate) fn grouped_softmax(x: &ArrayD<f64>, classes: usize) -> ArrayD<f64> {
    let mut p = x.mapv(f64::exp);
    for mut group in p.axis_chunks_iter_mut(Axis(1), classes) {
        let sums = group.sum_axis(Axis(1)).insert_axis(Axis(1));
        group /= &sums;
    }
    p
}
