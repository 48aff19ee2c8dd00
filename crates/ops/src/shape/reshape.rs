//! Reading and changing shapes. The elements keep their order, and in place they are not touched.

use anyhow::{Context, Result, anyhow, ensure};
use doppio_net::gradient::{Backward, Role, none};
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_proto::OperatorDef;
use doppio_tensor::{DType, Shape, element_count, resolve_axis};

use super::{Integers, integers, undone_by, unused_dims};

register_operator! {
    /// `x, shape? → y, old_shape`: gives the elements another shape.
    ///
    /// A size of -1 is worked out from the others, and 0 keeps the size of that axis of `x`.
    Reshape = reshape, inputs: 1..=2, outputs: 2, pure: true, in_place: [(0, 0)],
        gradient: reshape_gradient, args: [("shape", "The new shape, unless it is an input.")];
    /// Reshapes to a matrix, with the axes before `axis` as its rows.
    Flatten = flatten, pure: true, in_place: [(0, 0)], gradient: flatten_gradient,
        args: [("axis", "The first axis of the columns. Default: 1.")];
    /// Reshapes to a vector.
    FlattenToVec = |_| Ok(reshaping(|x| Ok(Shape::from_slice(&[x.len()])))), pure: true,
        in_place: [(0, 0)], gradient: flatten_gradient;
    /// Inserts axes of size 1.
    ExpandDims = expand_dims, pure: true, in_place: [(0, 0)], gradient: undone_by("Squeeze"),
        args: [("dims", "The new axes, as the output numbers them.")];
    /// Removes axes of size 1.
    Squeeze = squeeze, pure: true, in_place: [(0, 0)], gradient: undone_by("ExpandDims"),
        args: [("dims", "The axes to remove.")];
    /// Joins the first two axes into one.
    MergeDim = |_| Ok(reshaping(merge_dim)), pure: true, in_place: [(0, 0)],
        gradient: flatten_gradient;
    /// Divides the first axis into two.
    PrependDim = prepend_dim, pure: true, in_place: [(0, 0)], gradient: prepend_dim_gradient,
        args: [("dim_size", "The size of the new first axis, which must divide that of the old.")];
    /// `x, like → y`: gives `x` the shape of `like`.
    ResizeLike = |_| Ok(resize_like), inputs: 2, pure: true, in_place: [(0, 0)];
    /// The dimensions of a tensor, as an `int64` vector on the host.
    Shape = shape, pure: true, args: [("axes", "The axes to report. Default: all.")];
    /// The number of elements, as an `int64` scalar on the host.
    Size = |_| Ok(size), pure: true, gradient: none;
}

fn reshaping(new_shape: impl Fn(Input) -> Result<Shape> + Send + 'static) -> impl Operator {
    move |io: &mut Io| {
        let shape = new_shape(io.peek(0)?)?;
        io.update(0, 0)?.reshape(&shape)
    }
}

fn reshape(cx: &OpContext) -> Result<impl Operator + use<>> {
    let target = Target::new(cx)?;
    Ok(move |io: &mut Io| {
        let old = Shape::from_slice(io.peek(0)?.shape());
        let (new, dtype) = target.resolve(io, &old)?;
        write_sizes(io, 1, dtype, &old)?;
        io.update(0, 0)?.reshape(&new)
    })
}

/// The shape that a `Reshape` asks for: its argument, or else its second input.
pub(crate) struct Target(Option<Vec<i64>>);

impl Target {
    pub(crate) fn new(cx: &OpContext) -> Result<Self> {
        let fixed = cx.arg("shape")?;
        ensure!(
            fixed.is_some() == (cx.inputs().len() == 1),
            "give the shape once: as the argument `shape` or as a second input"
        );
        Ok(Self(fixed))
    }

    /// The new shape of the first input, and the type in which to report the `old` one.
    pub(crate) fn resolve(&self, io: &Io, old: &[usize]) -> Result<(Shape, DType)> {
        let (wanted, dtype) = match &self.0 {
            Some(shape) => (Integers::from_slice(shape), DType::I64),
            None => {
                let shape = io.input(1)?;
                shape.dims::<1>()?;
                (integers(shape)?, shape.dtype())
            }
        };
        let new = resolve_shape(old, &wanted).with_context(|| format!("`{}`", io.input_name(0)))?;
        Ok((new, dtype))
    }
}

pub(super) fn resolve_shape(old: &[usize], wanted: &[i64]) -> Result<Shape> {
    let refuse = |why| anyhow!("cannot reshape {old:?} to {wanted:?}: {why}");
    let len = element_count(old)?;
    let mut shape = Shape::new();
    let mut unknown = None;
    for (axis, &size) in wanted.iter().enumerate() {
        shape.push(match size {
            -1 if unknown.replace(axis).is_none() => 1,
            ..0 => return Err(refuse("only one size may be negative, and it must be -1")),
            // An empty tensor needs 0 to mean itself.
            0 if len > 0 && axis < old.len() => old[axis],
            size => size.try_into()?,
        });
    }
    if let Some(axis) = unknown {
        shape[axis] = len / element_count(&shape)?.max(1);
    }
    ensure!(element_count(&shape)? == len, refuse("the numbers of elements differ"));
    Ok(shape)
}

pub(crate) fn write_sizes(io: &mut Io, output: usize, dtype: DType, sizes: &[usize]) -> Result<()> {
    let output = io.output(output);
    doppio_tensor::with_dtype!(dtype, T in [i32, i64] => {
        for (target, &size) in output.resized::<T>(&[sizes.len()])?.iter_mut().zip(sizes) {
            *target = size.try_into().map_err(|_| anyhow!("size {size} does not fit {dtype}"))?;
        }
        Ok(())
    })
}

fn reshape_gradient(backward: &mut Backward) -> Result<()> {
    let dy = backward.output_grad(0)?;
    let old_shape = backward.output(1);
    let dx = backward.input_grad(0);
    backward.call_without_args("Reshape", &[dy, old_shape], &[&dx, &unused_dims(&dx)]);
    Ok(())
}

fn flatten(cx: &OpContext) -> Result<impl Operator + use<>> {
    let axis = cx.arg_or("axis", 1i64)?;
    Ok(reshaping(move |x| flattened(x.shape(), axis).map_err(|error| x.error(error))))
}

/// The matrix whose rows are the axes before `axis`, which may be all of them.
pub(crate) fn flattened(shape: &[usize], axis: i64) -> Result<Shape> {
    let rank = shape.len();
    let axis = if axis == rank as i64 { rank } else { resolve_axis(axis, rank)? };
    let (rows, columns) = shape.split_at(axis);
    Ok(Shape::from_slice(&[rows.iter().product(), columns.iter().product()]))
}

fn flatten_gradient(backward: &mut Backward) -> Result<()> {
    backward.call_by_roles("ResizeLike", &[Role::OutputGrad(0), Role::Input(0)], &[0])
}

pub(super) fn sorted_dims(def: &OperatorDef) -> Result<Vec<usize>> {
    let mut dims: Vec<usize> = def.get_arg("dims")?.context("argument `dims` is missing")?;
    ensure!(!dims.is_empty(), "argument `dims` is empty");
    dims.sort_unstable();
    dims.dedup();
    Ok(dims)
}

fn expand_dims(cx: &OpContext) -> Result<impl Operator + use<>> {
    let dims = sorted_dims(cx.def())?;
    Ok(reshaping(move |x| {
        let mut shape = Shape::from_slice(x.shape());
        for &axis in &dims {
            if axis > shape.len() {
                return Err(x.mismatch(format_args!("enough dimensions to insert axes {dims:?}")));
            }
            shape.insert(axis, 1);
        }
        Ok(shape)
    }))
}

fn squeeze(cx: &OpContext) -> Result<impl Operator + use<>> {
    let dims = sorted_dims(cx.def())?;
    Ok(reshaping(move |x| {
        let mut shape = Shape::from_slice(x.shape());
        for &axis in dims.iter().rev() {
            if shape.get(axis) != Some(&1) {
                return Err(x.mismatch(format_args!("size 1 on axis {axis}")));
            }
            shape.remove(axis);
        }
        Ok(shape)
    }))
}

fn merge_dim(x: Input) -> Result<Shape> {
    let [outer, inner, rest @ ..] = x.shape() else {
        return Err(x.mismatch("at least two dimensions"));
    };
    Ok([outer * inner].iter().chain(rest).copied().collect())
}

fn prepend_dim(cx: &OpContext) -> Result<impl Operator + use<>> {
    let outer: usize = cx.required_arg("dim_size")?;
    ensure!(outer > 0, "`dim_size` must be positive");
    Ok(reshaping(move |x| match x.shape() {
        [rows, rest @ ..] if rows % outer == 0 => {
            Ok([outer, rows / outer].iter().chain(rest).copied().collect())
        }
        _ => Err(x.mismatch(format_args!("a first dimension that is a multiple of {outer}"))),
    }))
}

fn prepend_dim_gradient(backward: &mut Backward) -> Result<()> {
    let dy = backward.output_grad(0)?;
    let dx = backward.input_grad(0);
    backward.call_without_args("MergeDim", &[dy], &[&dx]);
    Ok(())
}

fn resize_like(io: &mut Io) -> Result<()> {
    let x = io.peek(0)?;
    let like = io.input(1)?;
    if x.len() != like.len() {
        return Err(x.mismatch(format_args!("{} elements, like `{}`", like.len(), like.name())));
    }
    io.update(0, 0)?.reshape(like.shape())
}

fn shape(cx: &OpContext) -> Result<impl Operator + use<>> {
    let axes: Vec<i64> = cx.arg_or("axes", Vec::new())?;
    Ok(move |io: &mut Io| {
        let x = io.input(0)?;
        let chosen = axes.iter().map(|&axis| Ok(x.shape()[x.axis(axis)?]));
        let chosen = chosen.collect::<Result<Shape>>()?;
        write_sizes(io, 0, DType::I64, if axes.is_empty() { x.shape() } else { &chosen })
    })
}

fn size(io: &mut Io) -> Result<()> {
    let len = io.input(0)?.len() as i64;
    io.output(0).assign(&[], &[len])
}
