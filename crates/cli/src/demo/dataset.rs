//! Labelled grey images, from IDX files: the format of MNIST and its relatives.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use doppio::prelude::*;
use doppio::proto::__private::{read_file, read_within_limit};
use flate2::read::MultiGzDecoder;

use crate::files::idx;

pub(super) struct Images {
    pub(super) height: usize,
    pub(super) width: usize,
    pixels: Vec<u8>,
    labels: Vec<u8>,
    /// The pixel value that becomes 1.
    white: f32,
}

/// Images to learn from, and others of the same size to be scored on.
pub(super) struct Dataset {
    pub(super) train: Images,
    pub(super) test: Images,
}

impl Dataset {
    /// The handwritten digits in `digits/`, with every fifth held out.
    pub(super) fn digits() -> Result<Self> {
        let all = Images::parse(
            include_bytes!("digits/images-idx3-ubyte"),
            include_bytes!("digits/labels-idx1-ubyte"),
            16.0,
        )?;
        Ok(Self { train: all.select(|at| at % 5 != 0), test: all.select(|at| at % 5 == 0) })
    }

    /// The four files of `folder` that have MNIST's names, each gzipped or not.
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let part = |part: &str| {
            let images = read_maybe_gzipped(folder, &format!("{part}-images-idx3-ubyte"))?;
            let labels = read_maybe_gzipped(folder, &format!("{part}-labels-idx1-ubyte"))?;
            Images::parse(&images, &labels, 255.0)
                .with_context(|| format!("cannot use the `{part}` files in {}", folder.display()))
        };
        let train = part("train")?;
        let test = part("t10k")?;
        let [expected, found] = [&train, &test].map(|images| [images.height, images.width]);
        ensure!(
            expected == found,
            "the training images are {expected:?}, the test images {found:?}"
        );
        Ok(Self { train, test })
    }

    pub(super) fn classes(&self) -> usize {
        let labels = self.train.labels.iter().chain(&self.test.labels);
        labels.max().map_or(0, |&last| usize::from(last) + 1)
    }
}

impl Images {
    fn parse(images: &[u8], labels: &[u8], white: f32) -> Result<Self> {
        let ([count, height, width], pixels) = idx::parse(images).context("the images")?;
        let ([labelled], labels) = idx::parse(labels).context("the labels")?;
        ensure!(count == labelled, "there are {count} images, but {labelled} labels");
        ensure!(!pixels.is_empty(), "there are {count} images of {height} by {width} pixels");
        Ok(Self { height, width, pixels: pixels.to_vec(), labels: labels.to_vec(), white })
    }

    pub(super) fn len(&self) -> usize {
        self.labels.len()
    }

    fn image(&self, at: usize) -> &[u8] {
        let size = self.height * self.width;
        &self.pixels[at * size..][..size]
    }

    fn select(&self, keep: impl Fn(usize) -> bool) -> Self {
        let kept = || (0..self.len()).filter(|&at| keep(at));
        Self {
            pixels: kept().flat_map(|at| self.image(at)).copied().collect(),
            labels: kept().map(|at| self.labels[at]).collect(),
            ..*self
        }
    }

    /// The chosen images as `float32[n, height, width, 1]`, and their labels as `int32[n]`.
    pub(super) fn batch(&self, chosen: &[usize]) -> Result<[Tensor; 2]> {
        let pixels = chosen.iter().flat_map(|&at| self.image(at));
        let pixels: Vec<_> = pixels.map(|&pixel| f32::from(pixel) / self.white).collect();
        let labels: Vec<_> = chosen.iter().map(|&at| i32::from(self.labels[at])).collect();
        Ok([
            Tensor::from_slice(&[chosen.len(), self.height, self.width, 1], &pixels)?,
            Tensor::from_slice(&[chosen.len()], &labels)?,
        ])
    }
}

fn read_maybe_gzipped(folder: &Path, name: &str) -> Result<Vec<u8>> {
    let candidates = [folder.join(name), folder.join(format!("{name}.gz"))];
    let Some(path) = candidates.iter().find(|path| path.exists()) else {
        bail!("{} has no {name} or {name}.gz", folder.display());
    };
    let read = || {
        let stored = read_file(path)?;
        if !stored.starts_with(&[0x1f, 0x8b]) {
            return Ok(stored);
        }
        let mut plain = Vec::new();
        read_within_limit(MultiGzDecoder::new(&stored[..]), &mut plain)?;
        anyhow::Ok(plain)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_held_out_digits_are_apart_from_the_rest() {
        let Dataset { train, test } = Dataset::digits().unwrap();
        assert_eq!((train.len(), test.len()), (1437, 360));
        assert!((0..360).all(|held| (0..1437).all(|at| train.image(at) != test.image(held))));
    }
}
