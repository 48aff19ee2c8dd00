//! Joining arrays along an axis, and cutting them apart.

use anyhow::{Result, anyhow, ensure};
use doppio_function_registry::{
    ArgSpec, BufferArg, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_symbolic::{Dim, Fact};
use doppio_tensor::{Shape, resolve_axis};

use crate::convolution::Order;

const KEYS: [(&str, &str); 3] = [
    ("axis", "The axis. Default: that of the channels in `order`."),
    ("order", "Instead of `axis`: `NCHW` (the default) for 1, or `NHWC` for 3."),
    ("add_axis", "With `axis`: the parts lack that axis. Default: false."),
];

register_signature! {
    /// `parts... → whole`: joins arrays along an axis.
    Concat = |config| Joint::new(config).map(Concat), inputs: 1.., keys: KEYS;
    /// `whole → parts...`: cuts an array along an axis.
    Split = |config| Ok(Split { joint: Joint::new(config)?, sizes: config.get_or("split", Vec::new())? }),
        outputs: 1.., keys: KEYS, keys: [("split", "The size of each part. Default: equal sizes.")];
}

/// Where parts meet in a whole.
#[derive(Clone, Copy)]
pub struct Joint {
    axis: i64,
    stacked: bool,
}

pub struct Concat(pub Joint);

pub struct Split {
    pub joint: Joint,
    sizes: Vec<usize>,
}

impl Joint {
    pub fn new(config: &FuncConfig) -> Result<Self> {
        let Some(axis) = config.find("axis")? else {
            return Ok(Self {
                axis: if Order::is_channels_last(config)? { 3 } else { 1 },
                stacked: false,
            });
        };
        ensure!(!config.contains("order"), "give `axis` or `order`, not both");
        Ok(Self { axis, stacked: config.get_or("add_axis", 0i64)? != 0 })
    }

    /// The axis along which parts of this rank are joined, unless they are stacked along a new one.
    pub fn existing_axis(&self, rank: usize) -> Option<usize> {
        resolve_axis(self.axis, rank).ok().filter(|_| !self.stacked)
    }

    /// The number of rows when the whole and its parts are seen as matrices side by side.
    pub fn rows(&self, whole: &ArgSpec) -> Result<usize> {
        Ok(whole.shape()[..whole.axis(self.axis)?].iter().product())
    }

    /// How far a part of this shape extends along the axis.
    pub fn extent(&self, part: &[usize]) -> Result<usize> {
        if self.stacked { Ok(1) } else { Ok(part[resolve_axis(self.axis, part.len())?]) }
    }
}

impl Signature for Concat {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let first = &*inputs[0];
        let Joint { axis, stacked } = self.0;
        let rank = first.rank() + usize::from(stacked);
        let axis = resolve_axis(axis, rank).map_err(|error| first.error(error))?;
        let mut shape = Shape::from_slice(first.shape());
        if stacked {
            inputs.iter().try_for_each(|part| part.expect_like(first))?;
            shape.insert(axis, inputs.len());
        } else {
            for part in &inputs[1..] {
                let mut sizes = part.shape().iter().zip(first.shape()).enumerate();
                let fits = part.rank() == rank && sizes.all(|(at, (a, b))| at == axis || a == b);
                if !fits || part.dtype() != first.dtype() {
                    return Err(part.mismatch(format_args!("{first} but for axis {axis}")));
                }
                shape[axis] = shape[axis].saturating_add(part.shape()[axis]);
            }
        }
        outputs.set(0, first.dtype(), &shape);
        if axis > 0 {
            outputs.keep_sequences(0, 0);
        }
        Ok(())
    }

    fn flops(&self, _: &[BufferArg], _: &OutputSpecs) -> u64 {
        0
    }

    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let rank = inputs.iter().find_map(|part| part.rank())?;
        let parts = inputs.iter().map(|part| part.at_rank(rank)).collect::<Option<Vec<_>>>()?;
        let mut dims = parts[0].clone();
        match self.0.existing_axis(rank) {
            Some(axis) => {
                dims[axis] = parts.iter().fold(Dim::from(0i64), |sum, part| &sum + &part[axis])
            }
            None if self.0.stacked => {
                dims.insert(resolve_axis(self.0.axis, rank + 1).ok()?, inputs.len().into());
            }
            None => return None,
        }
        let whole = Fact::new(inputs[0].dtype, dims);
        Some(match inputs.iter().map(|part| part.elements.clone()).collect::<Option<Vec<_>>>() {
            Some(elements) => whole.with_elements(elements.concat()),
            None => whole,
        })
    }
}

impl Signature for Split {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        let whole = &*inputs[0];
        let parts = outputs.count();
        let sizes = &self.sizes;
        let axis = whole.axis(self.joint.axis)?;
        let mut shape = Shape::from_slice(whole.shape());
        let len = shape[axis];
        ensure!(
            sizes.is_empty() || sizes.len() == parts,
            "expected a size for each of {parts} outputs, found {sizes:?}"
        );
        let refuse = |into| whole.error(anyhow!("cannot split axis {axis} of {whole} into {into}"));
        if self.joint.stacked {
            ensure!(len == parts, refuse(format!("{parts} parts of size 1")));
            shape.remove(axis);
        } else if sizes.is_empty() {
            ensure!(len.is_multiple_of(parts), refuse(format!("{parts} equal parts")));
        } else {
            let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
            ensure!(total == Some(len), refuse(format!("sizes {sizes:?}")));
        }
        for part in 0..parts {
            if !self.joint.stacked {
                shape[axis] = sizes.get(part).copied().unwrap_or(len / parts);
            }
            outputs.set(part, whole.dtype(), &shape);
            if axis > 0 {
                outputs.keep_sequences(part, 0);
            }
        }
        Ok(())
    }

    fn flops(&self, _: &[BufferArg], _: &OutputSpecs) -> u64 {
        0
    }
}
