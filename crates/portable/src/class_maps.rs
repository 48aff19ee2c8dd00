//! NCHW images whose channels come in groups, each with one score for every class.
//!
//! One pixel of one group is a *site*. Sites are numbered in row-major order, as their labels are.

use anyhow::Result;
use doppio_function_registry::BufferArg;
use doppio_tensor::DType;

/// Where the scores of a site are.
#[derive(Clone, Copy)]
pub(crate) struct ClassMaps {
    pub(crate) classes: usize,
    pub(crate) sites: usize,
    pixels: usize,
}

impl ClassMaps {
    pub(crate) fn of(scores: &BufferArg, classes: usize) -> Result<Self> {
        scores.expect_dtype(&[DType::F32])?;
        let [_, channels, height, width] = scores.dims()?;
        if classes == 0 {
            return Err(scores.mismatch("at least one channel"));
        }
        if channels % classes != 0 {
            return Err(scores.mismatch(format_args!("channels in groups of {classes} classes")));
        }
        Ok(Self { classes, sites: scores.len() / classes, pixels: height * width })
    }

    /// Fails unless `labels` has one `int32` for each site.
    pub(crate) fn expect_labels(self, labels: &BufferArg) -> Result<()> {
        labels.expect_dtype(&[DType::I32])?;
        labels.expect_len(self.sites)
    }

    /// The position of one class's score.
    pub(crate) fn position(self, site: usize, class: usize) -> usize {
        (site / self.pixels * self.classes + class) * self.pixels + site % self.pixels
    }

    /// The positions of all the scores of a site, by class.
    pub(crate) fn positions(self, site: usize) -> impl Iterator<Item = usize> + Clone {
        (self.position(site, 0)..).step_by(self.pixels).take(self.classes)
    }

    /// Writes the softmax of each site's scores to `p`.
    pub(crate) fn softmax(self, x: &[f32], p: &mut [f32]) {
        for site in 0..self.sites {
            let largest = self.positions(site).map(|at| x[at]).fold(f32::MIN, f32::max);
            let mut sum = 0.0;
            for at in self.positions(site) {
                p[at] = (x[at] - largest).exp();
                sum += p[at];
            }
            self.positions(site).for_each(|at| p[at] /= sum);
        }
    }

    /// Writes `weight` times the gradient of `-ln p[label]` by the scores of one site to `dx`.
    pub(crate) fn cross_entropy_gradient(
        self,
        p: &[f32],
        site: usize,
        label: usize,
        weight: f32,
        dx: &mut [f32],
    ) {
        self.positions(site).for_each(|at| dx[at] = weight * p[at]);
        dx[self.position(site, label)] -= weight;
    }
}
