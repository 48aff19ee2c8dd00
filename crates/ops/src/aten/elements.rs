//! Finding and converting the elements of tensors of any rank and type.

use anyhow::{Result, bail};
use doppio_function_registry::{ConfigValue, FuncConfig};
use doppio_net::Input;
use doppio_tensor::{DType, Element, Shape, Tensor, element_count, f16, with_dtype};

/// Calls `visit` with the position and the index of each element of a shape, in row-major order.
pub(super) fn each_index(
    shape: &[usize],
    mut visit: impl FnMut(usize, &[usize]) -> Result<()>,
) -> Result<()> {
    let mut index = vec![0; shape.len()];
    for at in 0..element_count(shape)? {
        visit(at, &index)?;
        for (along, &len) in index.iter_mut().zip(shape).rev() {
            *along = (*along + 1) % len;
            if *along > 0 {
                break;
            }
        }
    }
    Ok(())
}

/// The position of an element in `shape`, from its index in any shape that this broadcasts to.
pub(super) fn position(shape: &[usize], index: &[usize]) -> usize {
    let axes = shape.iter().zip(&index[index.len() - shape.len()..]);
    axes.fold(0, |at, (&len, &along)| if len == 1 { at } else { at * len + along })
}

/// How far apart neighbours along an axis are.
pub(super) fn stride(shape: &[usize], axis: usize) -> usize {
    shape[axis + 1..].iter().product()
}

/// The shape that two others broadcast to.
pub(super) fn broadcast(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (longer, shorter) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = Shape::from_slice(longer);
    for (len, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        match (*len, other) {
            (1, _) => *len = other,
            (_, 1) => {}
            _ if *len == other => {}
            _ => bail!("shapes {a:?} and {b:?} do not broadcast"),
        }
    }
    Ok(shape)
}

/// A tensor whose elements follow from their indices.
pub(super) fn tabulate<T: Element>(
    shape: &[usize],
    mut element: impl FnMut(&[usize]) -> T,
) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(T::DTYPE, shape)?;
    let elements = tensor.data_mut::<T>()?;
    each_index(shape, |at, index| {
        elements[at] = element(index);
        Ok(())
    })?;
    Ok(tensor)
}

fn mapped<T: Element + Copy, U: Element>(x: &Tensor, change: impl Fn(T) -> U) -> Result<Tensor> {
    let mut y = Tensor::zeros(U::DTYPE, x.shape())?;
    y.data_mut()?.iter_mut().zip(x.data()?).for_each(|(y, &x)| *y = change(x));
    Ok(y)
}

/// Floats as `float64`, and integers and flags as `int64`, so that other code needs only those.
pub(super) fn widened(x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_float() {
        with_dtype!(x.dtype(), T in [f16, f32, f64] => mapped::<T, f64>(x, Into::into))
    } else {
        with_dtype!(x.dtype(), T in [bool, u8, i8, i16, i32, i64] => mapped::<T, i64>(x, Into::into))
    }
}

pub(super) fn converted(x: &Tensor, dtype: DType) -> Result<Tensor> {
    let wide = widened(x)?;
    with_dtype!(wide.dtype(), W in [f64, i64] => match dtype {
        _ if dtype == W::DTYPE => Ok(wide),
        DType::Bool => mapped(&wide, |x: W| x != W::default()),
        DType::F16 => mapped(&converted(&wide, DType::F32)?, f16::from_f32),
        _ => with_dtype!(dtype, T in [f32, f64, u8, i8, i16, i32, i64] => mapped(&wide, |x: W| x as T)),
    })
}

/// An operand that is either the input numbered `input` or, as a number, the argument `name`.
pub(super) fn operand(
    inputs: &[Input],
    input: usize,
    keys: &FuncConfig,
    name: &str,
) -> Result<Tensor> {
    match (inputs.get(input), number(keys, name)?) {
        (Some(tensor), None) => Ok(tensor.tensor().clone()),
        (None, Some(number)) => Ok(number),
        _ => bail!("give `{name}` once: as an argument, or as input {input}"),
    }
}

/// An argument as a scalar of `int64` or `float64`.
pub(super) fn number(keys: &FuncConfig, name: &str) -> Result<Option<Tensor>> {
    match keys.iter().find(|&(key, _)| key == name) {
        Some((_, &ConfigValue::Int(int))) => Ok(Some(Tensor::scalar(int))),
        _ => Ok(keys.find::<f64>(name)?.map(Tensor::scalar)),
    }
}
