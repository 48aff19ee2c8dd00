//! Pooling regions of interest.

mod align;
#[cfg(any(test, feature = "testing"))]
mod cases;
mod pool;
pub(crate) mod sampling;

use anyhow::{Result, anyhow};
use doppio_function_registry::BufferArg;
use doppio_portable::layout::Layout;
use doppio_signatures::detection::{Grid, Maps};

/// Regions that are known to be finite, and to lie in images that exist.
#[derive(Clone, Copy)]
struct Regions<'a> {
    data: &'a [f32],
    columns: usize,
    /// Whether the first column is the image's index.
    indexed: bool,
}

impl<'a> Regions<'a> {
    fn new(grid: &Grid, maps: Maps, rois: &BufferArg<'a>) -> Result<Self> {
        let columns = if rois.is_empty() { grid.coordinates() } else { rois.shape()[1] };
        let regions = Self { data: rois.data()?, columns, indexed: columns > grid.coordinates() };
        for (index, row) in regions.data.chunks(columns).enumerate() {
            let image = if regions.indexed { row[0] } else { 0.0 };
            let fault = if !row.iter().all(|value| value.is_finite()) {
                anyhow!("region {index} is not finite: {row:?}")
            } else if image < 0.0 || image as usize >= maps.batch {
                anyhow!("region {index} is in image {image}, but there are {} images", maps.batch)
            } else {
                continue;
            };
            return Err(rois.error(fault));
        }
        Ok(regions)
    }

    fn len(self) -> usize {
        self.data.len() / self.columns
    }

    /// A region's image and coordinates.
    fn get(self, index: usize) -> (usize, &'a [f32]) {
        let row = &self.data[index * self.columns..][..self.columns];
        if self.indexed { (row[0] as usize, &row[1..]) } else { (0, row) }
    }
}

/// Where elements lie in the batch of images, and in that of grids.
fn layouts(grid: &Grid, maps: Maps) -> [Layout; 2] {
    [maps.height * maps.width, grid.bins[0] * grid.bins[1]].map(|pixels| Layout {
        order: grid.order,
        channels: maps.channels,
        pixels,
    })
}
