//! The window that convolutions and pools slide over any number of spatial axes.

use doppio_signatures::convolution::{Axis, PadRule};

use crate::prelude::*;

/// The most spatial axes that a tuned function takes.
pub(super) const MAX_TUNED_AXES: usize = 3;

/// A node's attributes. A list that is empty has its default on every axis.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub(super) kernel: Vec<usize>,
    pub(super) strides: Vec<usize>,
    pub(super) dilations: Vec<usize>,
    /// All leading pads, then all trailing ones.
    pub(super) pads: Vec<usize>,
    pub(crate) rule: PadRule,
}

/// A list of sizes from `least` up to a limit that keeps all arithmetic on a window within 64 bits.
pub(super) fn size_list(node: &Node, name: &str, least: usize) -> Result<Vec<usize>> {
    let list: Vec<usize> = node.attr_or(name, Vec::new())?;
    let allowed = least..=i32::MAX as usize;
    ensure!(
        list.iter().all(|size| allowed.contains(size)),
        "attribute `{name}`: expected {least} to {}, found {list:?}",
        allowed.end()
    );
    Ok(list)
}

/// The batch, the channels and the spatial sizes. A filter has the same form.
pub(crate) fn split_image(shape: &[usize]) -> Result<(usize, usize, &[usize])> {
    match shape {
        [batch, channels, spatial @ ..] if !spatial.is_empty() => Ok((*batch, *channels, spatial)),
        _ => bail!("expected at least 3 dimensions, found {shape:?}"),
    }
}

/// The reverse of [`split_image`].
pub(crate) fn image_shape(
    batch: usize,
    channels: usize,
    spatial: impl Iterator<Item = usize>,
) -> Shape {
    [batch, channels].into_iter().chain(spatial).collect()
}

impl Window {
    pub(crate) fn new(node: &Node) -> Result<Self> {
        let (rule, pads) = match node.attr_or("auto_pad", String::new())?.as_str() {
            "" | "NOTSET" => {
                let rounds_up = node.attr_or("ceil_mode", false)?;
                (
                    if rounds_up { PadRule::Ceil } else { PadRule::Floor },
                    size_list(node, "pads", 0)?,
                )
            }
            "VALID" => (PadRule::Floor, Vec::new()),
            "SAME_UPPER" => (PadRule::SameUpper, Vec::new()),
            "SAME_LOWER" => (PadRule::SameLower, Vec::new()),
            other => bail!(
                "`auto_pad`: expected NOTSET, VALID, SAME_UPPER or SAME_LOWER, found {other:?}"
            ),
        };
        Ok(Self {
            kernel: size_list(node, "kernel_shape", 1)?,
            strides: size_list(node, "strides", 1)?,
            dilations: size_list(node, "dilations", 1)?,
            pads,
            rule,
        })
    }

    /// The sizes of the kernel, if the attribute or else the filter tells them.
    pub(super) fn known_kernel(&self, filter: &Fact) -> Option<Vec<usize>> {
        if !self.kernel.is_empty() {
            return Some(self.kernel.clone());
        }
        filter.ranked()?.get(2..)?.iter().map(|size| size.number()?.try_into().ok()).collect()
    }

    /// The axes with this kernel, which still lack their inputs and outputs.
    pub(crate) fn unplaced(&self, kernel: &[usize]) -> Result<Vec<Axis>> {
        let rank = kernel.len();
        ensure!(rank > 0, "the kernel has no axes");
        ensure!(
            kernel.iter().all(|size| (1..=i32::MAX as usize).contains(size)),
            "a kernel cannot have the sizes {kernel:?}"
        );
        ensure!(
            self.kernel.is_empty() || self.kernel == kernel,
            "`kernel_shape` is {:?}, but the filter has {kernel:?}",
            self.kernel
        );
        let lists = [
            ("strides", &self.strides, 1),
            ("dilations", &self.dilations, 1),
            ("pads", &self.pads, 2),
        ];
        for (name, list, each) in lists {
            ensure!(
                list.is_empty() || list.len() == each * rank,
                "`{name}`: expected {each} for each of {rank} axes, found {list:?}"
            );
        }
        let axis = |index: usize| Axis {
            kernel: kernel[index],
            stride: self.strides.get(index).copied().unwrap_or(1),
            dilation: self.dilations.get(index).copied().unwrap_or(1),
            pads: [index, rank + index].map(|at| self.pads.get(at).copied().unwrap_or(0)),
            ..Axis::UNIT
        };
        Ok((0..rank).map(axis).collect())
    }

    /// Slides a kernel over images of these spatial sizes.
    pub(crate) fn place(&self, kernel: &[usize], spatial: &[usize]) -> Result<Vec<Axis>> {
        ensure!(
            kernel.len() == spatial.len(),
            "a kernel of {kernel:?} does not suit images of {spatial:?}"
        );
        let axes = self.unplaced(kernel)?.into_iter().zip(spatial);
        let placed = axes.map(|(axis, &input)| self.rule.place(Axis { input, ..axis }));
        placed.collect::<Result<_>>().with_context(|| format!("images of {spatial:?}"))
    }

    /// The dimensions of the result of [`place`](Self::place), with the channels of the images.
    pub(super) fn dims(&self, kernel: &[usize], images: &Fact) -> Option<Vec<Dim>> {
        let mut dims = images.at_rank(kernel.len() + 2)?;
        for (dim, axis) in dims[2..].iter_mut().zip(self.unplaced(kernel).ok()?) {
            *dim = self.rule.output_dim(dim, axis);
        }
        Some(dims)
    }

    /// The dimensions of a convolution.
    pub(crate) fn convolved_dims(&self, images: &Fact, filter: &Fact) -> Option<Vec<Dim>> {
        let mut dims = match self.known_kernel(filter) {
            Some(kernel) => self.dims(&kernel, images)?,
            None => vec![Dim::UNKNOWN; images.rank().or(filter.rank())?],
        };
        *dims.get_mut(1)? = filter.leading(1)?.pop()?;
        Some(dims)
    }
}

/// The keys of a tuned function with these axes.
pub(crate) fn keys(axes: &[Axis]) -> Result<FuncConfig> {
    let list = |size: fn(&Axis) -> usize| Vec::from_iter(axes.iter().map(size));
    FuncConfig::new()
        .with("kernels", list(|axis| axis.kernel))?
        .with("strides", list(|axis| axis.stride))?
        .with("dilations", list(|axis| axis.dilation))?
        .with("pads", [list(|axis| axis.pads[0]), list(|axis| axis.pads[1])].concat())
}

/// An element of the kernel that lies inside the image, and its pixel. Both are row-major indices.
#[derive(Clone, Copy)]
pub(crate) struct Tap {
    pub(crate) element: usize,
    pub(crate) pixel: usize,
}

/// Lists the taps of one window after another, and keeps its memory between them.
pub(crate) struct Taps<'a> {
    axes: &'a [Axis],
    taps: Vec<Tap>,
    outer: Vec<Tap>,
}

impl<'a> Taps<'a> {
    pub(crate) fn new(axes: &'a [Axis]) -> Self {
        Self { axes, taps: Vec::new(), outer: Vec::new() }
    }

    /// The taps of the output pixel with this index, in row-major order.
    pub(crate) fn of(&mut self, output: usize) -> &[Tap] {
        let mut inner: usize = self.axes.iter().map(|axis| axis.output).product();
        self.taps.clear();
        self.taps.push(Tap { element: 0, pixel: 0 });
        for axis in self.axes {
            inner /= axis.output;
            let start = output / inner % axis.output * axis.stride;
            let reaching = |end: usize| end.saturating_sub(start).div_ceil(axis.dilation);
            let inside =
                reaching(axis.pads[0])..reaching(axis.pads[0] + axis.input).min(axis.kernel);
            std::mem::swap(&mut self.taps, &mut self.outer);
            self.taps.clear();
            for outer in &self.outer {
                // Only a pool can have a kernel too large to count, and it ignores the element.
                self.taps.extend(inside.clone().map(|tap| Tap {
                    element: outer.element.wrapping_mul(axis.kernel).wrapping_add(tap),
                    pixel: outer.pixel * axis.input + start + tap * axis.dilation - axis.pads[0],
                }));
            }
        }
        &self.taps
    }
}
