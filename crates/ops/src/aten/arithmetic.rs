//! Arithmetic and sums. They are computed in 64 bits, and integers wrap.

use anyhow::{Result, ensure};
use doppio_function_registry::FuncConfig;
use doppio_net::Input;
use doppio_tensor::{DType, Element, Shape, Tensor, with_dtype};

use super::elements::{
    broadcast, converted, each_index, number, operand, position, stride, tabulate, widened,
};

/// The type of a result, by PyTorch's rules: floats outrank integers, which outrank flags. Within
/// one of those kinds, a tensor with dimensions outranks a scalar, and then the wider type wins.
fn promoted(a: &Tensor, b: &Tensor) -> DType {
    let rank = |x: &&Tensor| {
        (x.dtype().is_float(), x.dtype() != DType::Bool, x.rank() > 0, x.dtype().size())
    };
    match (std::cmp::max_by_key(a, b, rank).dtype(), [a.dtype(), b.dtype()]) {
        (_, [DType::U8, DType::I8] | [DType::I8, DType::U8]) => DType::I16,
        (dtype, _) => dtype,
    }
}

/// Combines two tensors that broadcast, as elements of `T`.
fn zipped<T: Element + Copy>(a: &Tensor, b: &Tensor, op: &dyn Fn(T, T) -> T) -> Result<Tensor> {
    let wide = [converted(a, T::DTYPE)?, converted(b, T::DTYPE)?];
    let left = wide[0].data::<T>()?;
    let right = wide[1].data::<T>()?;
    tabulate(&broadcast(a.shape(), b.shape())?, |index| {
        op(left[position(a.shape(), index)], right[position(b.shape(), index)])
    })
}

/// Combines the elements of two tensors that broadcast, by the formula for their kind of number.
pub(super) fn combined(
    a: &Tensor,
    b: &Tensor,
    floats: impl Fn(f64, f64) -> f64,
    integers: impl Fn(i64, i64) -> i64,
) -> Result<Tensor> {
    let dtype = promoted(a, b);
    let wide = if dtype.is_float() { zipped(a, b, &floats) } else { zipped(a, b, &integers) };
    converted(&wide?, dtype)
}

/// The second operand. As an argument it can make integers `float32`, but widens no type.
fn other(inputs: &[Input], keys: &FuncConfig, name: &str) -> Result<Tensor> {
    let other = operand(inputs, 1, keys, name)?;
    match inputs[0].dtype() {
        _ if inputs.len() == 2 => Ok(other),
        dtype if dtype.is_float() => converted(&other, dtype),
        _ if other.dtype().is_float() => converted(&other, DType::F32),
        DType::Bool => Ok(other),
        dtype => converted(&other, dtype),
    }
}

/// `a + sign * alpha * b`.
fn add_multiple(inputs: &[Input], keys: &FuncConfig, sign: i8) -> Result<Vec<Tensor>> {
    let a = inputs[0].tensor();
    let b = other(inputs, keys, "other")?;
    let alpha = number(keys, "alpha")?.unwrap_or_else(|| Tensor::scalar(1i64));
    let float = converted(&alpha, DType::F64)?.item::<f64>()? * f64::from(sign);
    let integer = converted(&alpha, DType::I64)?.item::<i64>()?.wrapping_mul(sign.into());
    ensure!(promoted(a, &b).is_float() || float.fract() == 0.0, "integers need a whole `alpha`");
    let integers = |a: i64, b| a.wrapping_add(integer.wrapping_mul(b));
    Ok(vec![combined(a, &b, |a, b| a + float * b, integers)?])
}

pub(super) fn add(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    add_multiple(inputs, keys, 1)
}

pub(super) fn sub(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    add_multiple(inputs, keys, -1)
}

pub(super) fn mul(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let b = other(inputs, keys, "other")?;
    Ok(vec![combined(inputs[0].tensor(), &b, |a, b| a * b, i64::wrapping_mul)?])
}

/// True division, which makes integers `float32`.
pub(super) fn div(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let a = inputs[0].tensor();
    let b = operand(inputs, 1, keys, "other")?;
    let dtype = promoted(a, &other(inputs, keys, "other")?);
    let quotients = zipped::<f64>(a, &b, &|a, b| a / b)?;
    Ok(vec![converted(&quotients, if dtype.is_float() { dtype } else { DType::F32 })?])
}

pub(super) fn pow(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let exponent = other(inputs, keys, "exponent")?;
    let integers = |base: i64, exponent: i64| match u32::try_from(exponent) {
        Ok(exponent) => base.wrapping_pow(exponent),
        Err(_) => (base as f64).powf(exponent as f64) as i64,
    };
    Ok(vec![combined(inputs[0].tensor(), &exponent, f64::powf, integers)?])
}

pub(super) fn type_as(inputs: &[Input], _: &FuncConfig) -> Result<Vec<Tensor>> {
    Ok(vec![converted(inputs[0].tensor(), inputs[1].dtype())?])
}

/// The two types in which sums and products are taken.
pub(super) trait Summand: Element + Copy {
    fn add(&mut self, other: Self);
    fn multiply(&mut self, other: Self);
}

impl Summand for f64 {
    fn add(&mut self, other: Self) {
        *self += other;
    }

    fn multiply(&mut self, other: Self) {
        *self *= other;
    }
}

impl Summand for i64 {
    fn add(&mut self, other: Self) {
        *self = self.wrapping_add(other);
    }

    fn multiply(&mut self, other: Self) {
        *self = self.wrapping_mul(other);
    }
}

/// Sums of floats get their type back, and those of integers stay `int64`.
fn finished(sums: Tensor, x: Input) -> Result<Vec<Tensor>> {
    Ok(vec![if x.dtype().is_float() { converted(&sums, x.dtype())? } else { sums }])
}

pub(super) fn sum(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let x = inputs[0];
    let dims = match keys.find::<i64>("dim") {
        Ok(one) => Vec::from_iter(one),
        Err(_) => keys.get("dim")?,
    };
    let axes = dims.iter().map(|&dim| x.axis(dim)).collect::<Result<Vec<_>>>()?;
    let is_summed = |axis: usize| axes.is_empty() || axes.contains(&axis);
    let lens = x.shape().iter().copied().enumerate();
    let kept: Shape =
        lens.clone().map(|(axis, len)| if is_summed(axis) { 1 } else { len }).collect();
    let wide = widened(&x)?;
    let mut sums = Tensor::zeros(wide.dtype(), &kept)?;
    with_dtype!(wide.dtype(), T in [f64, i64] => {
        let terms = wide.data::<T>()?;
        let sums = sums.data_mut::<T>()?;
        each_index(x.shape(), |at, index| {
            sums[position(&kept, index)].add(terms[at]);
            Ok(())
        })
    })?;
    if !keys.get_or("keepdim", false)? {
        let rest = lens.filter(|&(axis, _)| !is_summed(axis)).map(|(_, len)| len);
        sums.reshape(&rest.collect::<Shape>())?;
    }
    finished(sums, x)
}

pub(super) fn cumsum(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    running_total(inputs[0], keys, false)
}

pub(super) fn cumprod(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    running_total(inputs[0], keys, true)
}

fn running_total(x: Input, keys: &FuncConfig, multiplies: bool) -> Result<Vec<Tensor>> {
    let axis = x.axis(keys.get("dim")?)?;
    let stride = stride(x.shape(), axis);
    let mut sums = widened(&x)?;
    with_dtype!(sums.dtype(), T in [f64, i64] => {
        let sums = sums.data_mut::<T>()?;
        each_index(x.shape(), |at, index| {
            if index[axis] > 0 {
                let before = sums[at - stride];
                if multiplies { sums[at].multiply(before) } else { sums[at].add(before) }
            }
            Ok(())
        })
    })?;
    finished(sums, x)
}
