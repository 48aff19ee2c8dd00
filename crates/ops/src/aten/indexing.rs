//! Reading and writing chosen elements. Each way to choose is a [`Selection`], which does both.

use anyhow::{Result, anyhow, ensure};
use doppio_function_registry::FuncConfig;
use doppio_net::Input;
use doppio_tensor::{DType, Shape, Tensor, with_dtype};

use super::arithmetic::Summand;
use super::elements::{broadcast, converted, each_index, operand, position, stride, widened};

/// Some elements of a tensor, arranged in a shape.
pub(super) struct Selection<'a> {
    shape: Shape,
    source: Source<'a>,
}

/// From an index of a selection to a position in the tensor.
type Source<'a> = Box<dyn Fn(&[usize]) -> usize + 'a>;

impl<'a> Selection<'a> {
    pub(super) fn new(shape: &[usize], source: impl Fn(&[usize]) -> usize + 'a) -> Self {
        Self { shape: Shape::from_slice(shape), source: Box::new(source) }
    }

    pub(super) fn read(&self, x: &Tensor) -> Result<Tensor> {
        let mut y = Tensor::zeros(x.dtype(), &self.shape)?;
        each_index(&self.shape, |at, index| y.copy_range(at, x, (self.source)(index), 1))?;
        Ok(y)
    }

    /// Calls `visit` with each selected position, and that of its value among some that broadcast.
    fn pair(
        &self,
        values: &[usize],
        mut visit: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<()> {
        // A selection takes no memory, so only this holds it to the size of a possible tensor.
        Tensor::zeros(DType::U8, &self.shape)?;
        let fits = broadcast(values, &self.shape).is_ok_and(|shape| shape == self.shape);
        ensure!(fits, "values of shape {values:?} do not fill a selection of {:?}", self.shape);
        each_index(&self.shape, |_, index| visit((self.source)(index), position(values, index)))
    }

    /// A copy of `x` in which the selected elements are replaced.
    fn write(&self, x: &Tensor, values: &Tensor) -> Result<Tensor> {
        let values = converted(values, x.dtype())?;
        let mut y = x.clone();
        self.pair(values.shape(), |to, from| y.copy_range(to, &values, from, 1))?;
        Ok(y)
    }

    /// A copy of `x` in which the selected elements are added to.
    fn add(&self, x: &Tensor, values: &Tensor) -> Result<Tensor> {
        let mut y = widened(x)?;
        let values = converted(values, y.dtype())?;
        with_dtype!(y.dtype(), T in [f64, i64] => {
            let terms = values.data::<T>()?;
            let sums = y.data_mut::<T>()?;
            self.pair(values.shape(), |to, from| {
                sums[to].add(terms[from]);
                Ok(())
            })
        })?;
        converted(&y, x.dtype())
    }
}

/// Indices along an axis of `len`. Negative ones count from its end.
fn resolved(indices: Input, len: usize) -> Result<Vec<usize>> {
    let resolve = |index: i64| {
        let from_start =
            if index < 0 { len.checked_add_signed(index as isize) } else { Some(index as usize) };
        from_start.filter(|&index| index < len).ok_or_else(|| {
            indices.error(anyhow!("index {index} is out of range for an axis of {len}"))
        })
    };
    indices.indices()?.iter().map(resolve).collect()
}

/// NumPy's advanced indexing of the leading axes. A mask stands for the indices at which it is set.
fn advanced(x: Input, indices: &[Input]) -> Result<Selection<'static>> {
    let mut rest = x.shape();
    let mut shape = Shape::new();
    let mut offsets = Vec::new();
    for &index in indices {
        let is_mask = matches!(index.dtype(), DType::Bool | DType::U8);
        let Some((indexed, after)) = rest.split_at_checked(if is_mask { index.rank() } else { 1 })
        else {
            return Err(x.mismatch("an axis for each index"));
        };
        let (own_shape, chosen) = if is_mask {
            index.expect_shape(indexed)?;
            let mask = converted(&index, DType::Bool)?;
            let flags = mask.data::<bool>()?;
            let set = Vec::from_iter((0..flags.len()).filter(|&at| flags[at]));
            (vec![set.len()], set)
        } else {
            (index.shape().to_vec(), resolved(index, indexed[0])?)
        };
        shape = broadcast(&shape, &own_shape)?;
        offsets.push((own_shape, chosen, after.iter().product::<usize>()));
        rest = after;
    }
    let leading = shape.len();
    let rest = rest.to_vec();
    shape.extend_from_slice(&rest);
    Ok(Selection::new(&shape, move |index| {
        let (outer, inner) = index.split_at(leading);
        let each =
            offsets.iter().map(|(shape, chosen, step)| chosen[position(shape, outer)] * step);
        each.sum::<usize>() + position(&rest, inner)
    }))
}

/// The position in `shape` of `index`, with `along` in place of its coordinate on `axis`.
fn moved(shape: &[usize], index: &[usize], axis: usize, along: usize) -> usize {
    let coordinate = |of: usize| if of == axis { along } else { index[of] };
    (0..shape.len()).fold(0, |at, of| at * shape[of] + coordinate(of))
}

/// Whole slices along the axis `dim`.
fn slices<'a>(x: Input<'a>, indices: Input, keys: &FuncConfig) -> Result<Selection<'a>> {
    let axis = x.axis(keys.get("dim")?)?;
    if indices.rank() > 1 {
        return Err(indices.mismatch("a vector"));
    }
    let chosen = resolved(indices, x.shape()[axis])?;
    let mut shape = Shape::from_slice(x.shape());
    shape[axis] = chosen.len();
    Ok(Selection::new(&shape, move |index| moved(x.shape(), index, axis, chosen[index[axis]])))
}

/// One element for each index, which replaces its own coordinate on the axis `dim`.
fn elements<'a>(x: Input<'a>, indices: Input<'a>, keys: &FuncConfig) -> Result<Selection<'a>> {
    let axis = x.axis(keys.get("dim")?)?;
    let fits = |of: usize| of == axis || indices.shape()[of] <= x.shape()[of];
    if indices.rank() != x.rank() || !(0..x.rank()).all(fits) {
        return Err(indices.mismatch(format_args!("at most {:?}, but on axis {axis}", x.shape())));
    }
    let chosen = resolved(indices, x.shape()[axis])?;
    Ok(Selection::new(indices.shape(), move |index| {
        moved(x.shape(), index, axis, chosen[position(indices.shape(), index)])
    }))
}

pub(super) fn index(inputs: &[Input], _: &FuncConfig) -> Result<Vec<Tensor>> {
    Ok(vec![advanced(inputs[0], &inputs[1..])?.read(&inputs[0])?])
}

pub(super) fn index_put(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let last = inputs.len() - 1;
    let selection = advanced(inputs[0], &inputs[1..last])?;
    let put = if keys.get_or("accumulate", false)? { Selection::add } else { Selection::write };
    Ok(vec![put(&selection, &inputs[0], &inputs[last])?])
}

pub(super) fn index_select(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    Ok(vec![slices(inputs[0], inputs[1], keys)?.read(&inputs[0])?])
}

/// Both `index_copy` and `index_fill`, whose value broadcasts.
pub(super) fn index_assign(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let values = operand(inputs, 2, keys, "value")?;
    Ok(vec![slices(inputs[0], inputs[1], keys)?.write(&inputs[0], &values)?])
}

pub(super) fn index_add(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    Ok(vec![slices(inputs[0], inputs[1], keys)?.add(&inputs[0], &inputs[2])?])
}

pub(super) fn gather(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    Ok(vec![elements(inputs[0], inputs[1], keys)?.read(&inputs[0])?])
}

/// The values for `indices`. Those beyond the extent of the indices are not used.
fn scattered(values: &Tensor, indices: Input) -> Result<Tensor> {
    let used = indices.shape();
    if values.rank() != used.len() || values.shape().iter().zip(used).any(|(has, used)| has < used)
    {
        return Ok(values.clone());
    }
    Selection::new(used, |index| position(values.shape(), index)).read(values)
}

pub(super) fn scatter(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let values = scattered(&operand(inputs, 2, keys, "value")?, inputs[1])?;
    Ok(vec![elements(inputs[0], inputs[1], keys)?.write(&inputs[0], &values)?])
}

pub(super) fn scatter_add(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let values = scattered(&inputs[2], inputs[1])?;
    Ok(vec![elements(inputs[0], inputs[1], keys)?.add(&inputs[0], &values)?])
}

/// A view in which each axis has a length and a stride.
fn strided(x: Input, axes: &[(usize, usize)]) -> Result<Vec<Tensor>> {
    let shape: Shape = axes.iter().map(|&(len, _)| len).collect();
    let source = |index: &[usize]| index.iter().zip(axes).map(|(at, (_, step))| at * step).sum();
    Ok(vec![Selection::new(&shape, source).read(&x)?])
}

fn axes_of(x: Input) -> Vec<(usize, usize)> {
    (0..x.rank()).map(|axis| (x.shape()[axis], stride(x.shape(), axis))).collect()
}

pub(super) fn transpose(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let x = inputs[0];
    let mut axes = axes_of(x);
    axes.swap(x.axis(keys.get("dim0")?)?, x.axis(keys.get("dim1")?)?);
    strided(x, &axes)
}

/// Sliding windows along one axis, as a new last axis.
pub(super) fn unfold(inputs: &[Input], keys: &FuncConfig) -> Result<Vec<Tensor>> {
    let x = inputs[0];
    let axis = x.axis(keys.get("dimension")?)?;
    let size: usize = keys.get("size")?;
    let step: usize = keys.get("step")?;
    let mut axes = axes_of(x);
    let (len, stride) = axes[axis];
    ensure!(step > 0, "`step` must be positive");
    ensure!(size <= len, "a window of {size} does not fit an axis of {len}");
    axes[axis] = ((len - size) / step + 1, stride.saturating_mul(step));
    axes.push((size, stride));
    strided(x, &axes)
}
