//! Which pixels each bin of a region averages.

use std::cell::RefCell;

use anyhow::{Result, anyhow};
use doppio_function_registry::BufferArg;
use doppio_kernels::resample::Tap;
use doppio_signatures::detection::{Maps, RoiAlign};

use super::Regions;

/// Far more samples than any region needs. It bounds the time and memory that one can claim.
fn max_samples(pixels: usize, bins: f32) -> f32 {
    65_536.0 + 16.0 * (pixels as f32 + bins)
}

/// The bins of one region.
#[derive(Default)]
pub(crate) struct Bins {
    pub(crate) image: usize,
    taps: Vec<Tap>,
    /// Where each bin's taps end.
    ends: Vec<usize>,
    /// The samples in a bin, counting those outside the image.
    pub(crate) samples: f32,
}

impl Bins {
    /// Each bin's taps: four for each sample inside the image.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &[Tap]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.taps[start..end])
    }
}

/// A region's place. Pairs are `[y, x]`.
struct Frame {
    /// The first corner, before turning.
    corner: [f32; 2],
    size: [f32; 2],
    /// The point that it turns about, and the sine and cosine.
    pivot: [f32; 2],
    turn: (f32, f32),
}

pub(crate) struct Sampler<'a> {
    align: &'a RoiAlign,
    maps: Maps,
    regions: Regions<'a>,
}

impl<'a> Sampler<'a> {
    pub(crate) fn new(align: &'a RoiAlign, maps: Maps, rois: &BufferArg<'a>) -> Result<Self> {
        let sampler = Self { align, maps, regions: Regions::new(&align.grid, maps, rois)? };
        let [rows, columns] = align.grid.bins.map(|bins| bins as f32);
        let most = max_samples(maps.height * maps.width, rows * columns);
        for index in 0..sampler.len() {
            let size = sampler.frame(index).size;
            let [down, across] = sampler.samples(size).map(|samples| samples.max(1) as f32);
            let fault = if !size.iter().all(|&side| side >= 0.0) {
                anyhow!("region {index} has a negative height or width, {size:?}")
            } else if down * across * rows * columns > most {
                anyhow!("region {index}, of size {size:?}, needs over {most} samples")
            } else {
                continue;
            };
            return Err(rois.error(fault));
        }
        Ok(sampler)
    }

    pub(crate) fn len(&self) -> usize {
        self.regions.len()
    }

    fn frame(&self, index: usize) -> Frame {
        let (&RoiAlign { grid, aligned, .. }, (_, roi)) = (self.align, self.regions.get(index));
        let scaled = |first: usize| [roi[first + 1], roi[first]].map(|at| at * grid.spatial_scale);
        let point = |first| scaled(first).map(|at| if aligned { at - 0.5 } else { at });
        let limited = |size: [f32; 2]| if aligned { size } else { size.map(|side| side.max(1.0)) };
        if grid.rotated {
            let size = limited(scaled(2));
            let turn = roi[4].to_radians().sin_cos();
            Frame { corner: size.map(|side| -side / 2.0), size, pivot: point(0), turn }
        } else {
            let (corner, end) = (point(0), point(2));
            let size = limited([end[0] - corner[0], end[1] - corner[1]]);
            Frame { corner, size, pivot: [0.0; 2], turn: (0.0, 1.0) }
        }
    }

    fn samples(&self, size: [f32; 2]) -> [usize; 2] {
        let adaptive = |axis: usize| (size[axis] / self.align.grid.bins[axis] as f32).ceil();
        [0, 1].map(|axis| self.align.samples.unwrap_or(adaptive(axis) as usize))
    }

    /// Calls `work` with the bins of a region. Each bilinear weight passes through `quantize`.
    pub(crate) fn with_bins(
        &self,
        index: usize,
        quantize: impl Fn(f32) -> f32,
        work: impl FnOnce(&Bins),
    ) {
        thread_local!(static BINS: RefCell<Bins> = RefCell::default());
        BINS.with_borrow_mut(|bins| {
            self.fill(index, quantize, bins);
            work(bins);
        });
    }

    fn fill(&self, index: usize, quantize: impl Fn(f32) -> f32, bins: &mut Bins) {
        let (Frame { corner, size, pivot, turn: (sin, cos) }, grid) =
            (self.frame(index), self.align.grid.bins);
        let (samples, Maps { height, width, .. }) = (self.samples(size), self.maps);
        let positions = |axis: usize, bin: usize| {
            let side = size[axis] / grid[axis] as f32;
            let start = corner[axis] + bin as f32 * side;
            (0..samples[axis])
                .map(move |at| start + (at as f32 + 0.5) * side / samples[axis] as f32)
        };
        bins.image = self.regions.get(index).0;
        bins.samples = (samples[0] * samples[1]).max(1) as f32;
        bins.taps.clear();
        bins.ends.clear();
        let share = bins.samples.recip();
        for bin in 0..grid[0] * grid[1] {
            for y in positions(0, bin / grid[1]) {
                for x in positions(1, bin % grid[1]) {
                    let rows = neighbours(y * cos - x * sin + pivot[0], height);
                    let columns = neighbours(x * cos + y * sin + pivot[1], width);
                    let Some((rows, columns)) = rows.zip(columns) else { continue };
                    for (row, down) in rows {
                        bins.taps.extend(columns.map(|(column, across)| Tap {
                            pixel: row * width + column,
                            weight: quantize(down * across) * share,
                        }));
                    }
                }
            }
            bins.ends.push(bins.taps.len());
        }
    }
}

/// The two pixels around a position, with their weights. The edge reaches one pixel outwards.
#[inline]
fn neighbours(position: f32, size: usize) -> Option<[(usize, f32); 2]> {
    let last = size.checked_sub(1).filter(|_| (-1.0..=size as f32).contains(&position))?;
    let position = position.clamp(0.0, last as f32);
    let low = (position as usize).min(last);
    let fraction = position - low as f32;
    Some([(low, 1.0 - fraction), ((low + 1).min(last), fraction)])
}
