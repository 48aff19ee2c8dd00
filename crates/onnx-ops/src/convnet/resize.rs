//! Resizing along any axes. An interpolation is separable, so it takes one axis at a time.

use doppio_tensor::Element;

use super::sampling::{Coordinates, Filter, Rounding, Stretch, Weights, interpolate};
use crate::prelude::*;
use crate::support::axes::axes_or_all;
use crate::support::buffers::resized;
use crate::support::choice::choice;
use crate::support::lists::vector;
use crate::support::moving::select;
use crate::support::numbers::{floats, integer_limits, is_integer, store_floats};
use crate::support::sizes::{any_sizes, around, replaced, size_dims, sizes};

register_operator! {
    Resize = |node| if node.version() < 11 { upsample(node) } else { resize(node) }, inputs: 2..=4;
    Upsample = upsample, inputs: 1..=2, since: 7;
}

/// The older form, which has only scales.
fn upsample(node: &mut Node) -> Result<Value> {
    let scales = match node.find_attr::<Vec<f32>>("scales")? {
        Some(scales) => node.constant(vector(&scales)?),
        None => node.input(1)?,
    };
    let routine = Resize {
        coordinates: Coordinates::Asymmetric,
        method: method(node, Rounding::ByScale)?,
        axes: None,
        fit: Fit::Stretch,
        outside: 0.0,
    };
    let inputs = [node.input(0)?, node.absent(), scales];
    add_resize(node, routine, &inputs)
}

fn resize(node: &mut Node) -> Result<Value> {
    let fits =
        [("stretch", Fit::Stretch), ("not_larger", Fit::Inside), ("not_smaller", Fit::Around)];
    let routine = Resize {
        coordinates: Coordinates::new(node)?,
        method: method(node, Rounding::new(node)?)?,
        axes: node.find_attr("axes")?,
        fit: choice(node, "keep_aspect_ratio_policy", &fits)?,
        outside: node.attr_or("extrapolation_value", 0.0)?,
    };
    let inputs = node.operands();
    add_resize(node, routine, &inputs)
}

fn method(node: &Node, rounding: Rounding) -> Result<Method> {
    let linear = Filter {
        cubic: None,
        antialiases: node.attr_or("antialias", false)?,
        excludes_outside: node.attr_or("exclude_outside", false)?,
    };
    let cubic = Filter { cubic: Some(node.attr_or("cubic_coeff_a", -0.75f32)?.into()), ..linear };
    let methods = [
        ("nearest", Method::Nearest(rounding)),
        ("linear", Method::Filter(linear)),
        ("bilinear", Method::Filter(linear)),
        ("cubic", Method::Filter(cubic)),
    ];
    choice(node, "mode", &methods)
}

fn add_resize(node: &mut Node, routine: Resize, inputs: &[Value]) -> Result<Value> {
    let x = inputs[0];
    let scales = inputs.get(2).and_then(|&scales| node.tensor(scales)?.data::<f32>().ok());
    let is_whole = |scale: f32| (1.0..=1024.0).contains(&scale) && scale.fract() == 0.0;
    if let Some(&[1.0, 1.0, height, width]) = scales
        && is_whole(height)
        && is_whole(width)
        && routine.repeats_pixels()
        && node.dtype(x)? == DType::F32
    {
        // Unlike the routine, the function can stay channels-last between two convolutions.
        let config = FuncConfig::new().with("height_scale", height)?.with("width_scale", width)?;
        return node.call("ResizeNearest", config, &[x]);
    }
    Ok(node.run(routine, inputs))
}

#[derive(Clone, Copy, Debug)]
enum Method {
    Nearest(Rounding),
    Filter(Filter),
}

/// How the result relates to the sizes that are asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fit {
    Stretch,
    /// It keeps its aspect ratio, and is no larger.
    Inside,
    /// It keeps its aspect ratio, and is no smaller.
    Around,
}

/// `x[, region[, scales[, sizes]]] → y`. An input that is empty counts as left out.
#[derive(Debug)]
struct Resize {
    coordinates: Coordinates,
    method: Method,
    axes: Option<Vec<i64>>,
    fit: Fit,
    /// The value where a crop leaves the input.
    outside: f32,
}

impl Resize {
    /// Whether whole scales for all axes only repeat each pixel.
    fn repeats_pixels(&self) -> bool {
        use Coordinates::{Asymmetric, HalfPixel, PyTorchHalfPixel};
        use Rounding::{ByScale, Down, HalfDown, HalfUp};
        let repeats = matches!(
            (self.coordinates, self.method),
            (Asymmetric, Method::Nearest(Down | ByScale))
                | (HalfPixel | PyTorchHalfPixel, Method::Nearest(HalfDown | HalfUp))
        );
        repeats && self.axes.is_none()
    }

    fn stretches(&self, inputs: Inputs) -> Result<Vec<Stretch>> {
        let x = inputs.tensor(0)?;
        let axes = axes_or_all(self.axes.as_deref(), x.rank())?;
        let list = |index: usize, len: usize| {
            let list = inputs.optional(index)?.filter(|list| !list.is_empty());
            list.map_or(Ok(()), |list| list.expect_len(len))
                .with_context(|| format!("input {index}"))?;
            anyhow::Ok(list)
        };
        let mut all = Vec::from_iter(x.shape().iter().copied().map(Stretch::unchanged));
        match (list(2, axes.len())?, list(3, axes.len())?) {
            (Some(scales), None) => {
                for (&axis, scale) in axes.iter().zip(floats(scales)?) {
                    ensure!(
                        scale > 0.0 && scale.is_finite(),
                        "expected a positive scale, found {scale}"
                    );
                    all[axis].scale[0] = scale;
                    if scale != 1.0 {
                        all[axis].to = (x.shape()[axis] as f32 * scale as f32) as usize;
                    }
                }
            }
            (None, Some(_)) => {
                for (&axis, to) in axes.iter().zip(sizes(inputs, 3)?) {
                    all[axis] =
                        Stretch { to, scale: [to as f64, x.shape()[axis] as f64], ..all[axis] };
                }
                self.keep_aspect_ratio(&axes, &mut all);
            }
            _ => bail!("expected either scales or sizes"),
        }
        if self.coordinates == Coordinates::Crop
            && let Some(region) = list(1, 2 * axes.len())?.map(floats).transpose()?
        {
            for (index, &axis) in axes.iter().enumerate() {
                all[axis].region = [region[index], region[axes.len() + index]];
            }
        }
        Ok(all)
    }

    fn keep_aspect_ratio(&self, axes: &[usize], all: &mut [Stretch]) {
        let stretches = axes.iter().map(|&axis| all[axis]);
        let by_factor = |a: &Stretch, b: &Stretch| a.factor().total_cmp(&b.factor());
        let common = match self.fit {
            Fit::Stretch => None,
            Fit::Inside => stretches.min_by(by_factor),
            Fit::Around => stretches.max_by(by_factor),
        };
        let Some(Stretch { scale, .. }) = common else { return };
        for &axis in axes {
            let to = (all[axis].from as f64 * scale[0] / scale[1]).round() as usize;
            all[axis] = Stretch { to, scale, ..all[axis] };
        }
    }

    /// Interpolates a tensor of `T` that is not empty, shrinking before it enlarges.
    fn filtered<T: Element>(
        &self,
        x: &Tensor,
        stretches: &[Stretch],
        filter: Filter,
        pass: fn(&[T], [usize; 3], &Weights, &mut [T]),
        y: &mut Tensor,
    ) -> Result<()> {
        let mut axes =
            Shape::from_iter((0..x.rank()).rev().filter(|&axis| !stretches[axis].is_unchanged()));
        axes.sort_by_key(|&axis| stretches[axis].to > stretches[axis].from);
        if axes.is_empty() {
            return y.copy_from(x);
        }
        let mut partial: Option<Tensor> = None;
        for (index, &axis) in axes.iter().enumerate() {
            let source = partial.as_ref().unwrap_or(x);
            let mut next = Tensor::default();
            let target = if index + 1 == axes.len() { &mut *y } else { &mut next };
            let target = target.resized(&replaced(source.shape(), axis, stretches[axis].to))?;
            let weights = filter.weights(stretches[axis], self.coordinates)?;
            pass(source.data()?, around(source.shape(), axis), &weights, target);
            partial = Some(next);
        }
        Ok(())
    }

    /// Fills `y`, which has its type and shape, except where a crop leaves the input.
    fn interpolate(
        &self,
        x: &Tensor,
        stretches: &[Stretch],
        filter: Filter,
        y: &mut Tensor,
    ) -> Result<()> {
        if x.dtype() == DType::F32 {
            let pass = |x: &[f32], sizes, weights: &Weights, y: &mut [f32]| {
                interpolate(x, sizes, weights, |weight| weight as f32, y)
            };
            return self.filtered(x, stretches, filter, pass, y);
        }
        let pass = |x: &[f64], sizes, weights: &Weights, y: &mut [f64]| {
            interpolate(x, sizes, weights, |weight| weight, y)
        };
        let mut wide = Tensor::default();
        self.filtered(
            &Tensor::from_slice(x.shape(), &floats(x)?)?,
            stretches,
            filter,
            pass,
            &mut wide,
        )?;
        let values = wide.data_mut::<f64>()?;
        if is_integer(x.dtype()) {
            let [least, greatest] = integer_limits(x.dtype());
            values
                .iter_mut()
                .for_each(|value| *value = value.round_ties_even().clamp(least, greatest));
        }
        store_floats(values, y)
    }
}

impl Routine for Resize {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        let x = inputs[0];
        let resized = || {
            let mut dims = x.ranked()?.to_vec();
            let sizes = inputs
                .get(3)
                .filter(|_| self.fit == Fit::Stretch)
                .and_then(|sizes| size_dims(sizes));
            let mut sizes = sizes.into_iter().flatten();
            for axis in axes_or_all(self.axes.as_deref(), dims.len()).ok()? {
                dims[axis] = sizes.next().unwrap_or(Dim::UNKNOWN);
            }
            Some(Fact::new(x.dtype, dims))
        };
        vec![resized().unwrap_or_else(|| any_sizes(x))]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let stretches = self.stretches(inputs)?;
        let shape = Shape::from_iter(stretches.iter().map(|stretch| stretch.to));
        let y = resized(&mut outputs[0], x.dtype(), &shape)?;
        if y.is_empty() {
            return Ok(());
        }
        ensure!(!x.is_empty(), "cannot resize {x} to {shape:?}");
        let position = |axis: usize, at: usize| stretches[axis].position(self.coordinates, at);
        let mut outside = None;
        if self.coordinates == Coordinates::Crop {
            store_floats(&[self.outside.into()], outside.insert(Tensor::zeros(x.dtype(), &[])?))?;
        }
        match self.method {
            Method::Nearest(rounding) => {
                let nearest = |axis: usize, at: usize| {
                    Some(rounding.nearest(stretches[axis], position(axis, at)?))
                };
                select(x, outside.as_ref(), &nearest, y)
            }
            Method::Filter(filter) if outside.is_none() => {
                self.interpolate(x, &stretches, filter, y)
            }
            Method::Filter(filter) => {
                let mut inside = Tensor::zeros(x.dtype(), &shape)?;
                self.interpolate(x, &stretches, filter, &mut inside)?;
                select(&inside, outside.as_ref(), &|axis, at| position(axis, at).map(|_| at), y)
            }
        }
    }
}
