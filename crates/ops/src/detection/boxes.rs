//! Boxes, and moving them by the deltas that a net predicts.

use anyhow::{Result, ensure};
use doppio_net::OpContext;

/// `x1 y1 x2 y2` and a spare number or, if rotated, `x y width height degrees`.
pub(super) type Coordinates = [f32; 5];

pub(super) const PLUS_ONE_ARG: (&str, &str) = (
    "legacy_plus_one",
    "A box includes its last pixel, so its width is `x2 - x1 + 1`. Default: 1.",
);
pub(super) const ROTATED_ARG: (&str, &str) =
    ("rotated", "Boxes are `x y width height degrees`, not `x1 y1 x2 y2`. Default: 0.");

/// How coordinates are read.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub(super) rotated: bool,
    /// What a side has over the difference of its ends: 0 or 1.
    pub(super) extra: f32,
}

impl Format {
    pub(super) fn new(cx: &OpContext) -> Result<Self> {
        let extra = cx.arg_or(PLUS_ONE_ARG.0, true)?.into();
        Ok(Self { rotated: cx.arg_or(ROTATED_ARG.0, false)?, extra })
    }

    /// The numbers in a box.
    pub(super) fn len(self) -> usize {
        4 + usize::from(self.rotated)
    }

    /// The box that `numbers` starts with.
    pub(super) fn read(self, numbers: &[f32]) -> Coordinates {
        let angle = if self.rotated { numbers[4] } else { 0.0 };
        [numbers[0], numbers[1], numbers[2], numbers[3], angle]
    }

    /// The centre, width and height.
    pub(super) fn extent(self, [a, b, c, d, _]: Coordinates) -> [f32; 4] {
        if self.rotated {
            return [a, b, c, d];
        }
        let width = c - a + self.extra;
        let height = d - b + self.extra;
        [a + 0.5 * width, b + 0.5 * height, width, height]
    }
}

/// Applies deltas to boxes, and keeps the results within the image.
pub(super) struct Decoder {
    pub(super) format: Format,
    pub(super) weights: [f32; 4],
    angle_bounds: Option<[f32; 2]>,
    clip_angle: f32,
}

impl Decoder {
    pub(super) const ARGS: [(&str, &str); 5] = [
        ("angle_bound_on", "Whether a rotated box's angle is wrapped into bounds. Default: 1."),
        ("angle_bound_lo", "The lower bound, in degrees. Default: -90."),
        ("angle_bound_hi", "The upper bound, a multiple of 180 above the lower. Default: 90."),
        ("clip_angle_thresh", "Rotated boxes are clipped only up to this angle. Default: 1."),
        PLUS_ONE_ARG,
    ];

    pub(super) fn new(cx: &OpContext) -> Result<Self> {
        let bounds = [cx.arg_or("angle_bound_lo", -90.0)?, cx.arg_or("angle_bound_hi", 90.0)?];
        Ok(Self {
            format: Format::new(cx)?,
            weights: [1.0; 4],
            angle_bounds: cx.arg_or("angle_bound_on", true)?.then_some(bounds),
            clip_angle: cx.arg_or("clip_angle_thresh", 1.0)?,
        })
    }

    /// The bounds matter only once the boxes are known to be rotated.
    pub(super) fn check(&self) -> Result<()> {
        if let Some([low, high]) = self.angle_bounds.filter(|_| self.format.rotated) {
            ensure!(
                high > low && (high - low) % 180.0 == 0.0,
                "`angle_bound_hi` must exceed `angle_bound_lo` by a multiple of 180, found {low} and {high}"
            );
        }
        Ok(())
    }

    /// `image` is the height and the width.
    pub(super) fn decode(
        &self,
        from: Coordinates,
        deltas: Coordinates,
        image: [f32; 2],
    ) -> Coordinates {
        // Detectron lets no side grow more than from 16 pixels to 1000.
        const MAX_GROWTH: f32 = 1000.0 / 16.0;
        let [dx, dy, dw, dh] = std::array::from_fn(|index| deltas[index] / self.weights[index]);
        let [x, y, width, height] = self.format.extent(from);
        let extra = self.format.extra;
        let x = dx * width + x;
        let y = dy * height + y;
        let width = dw.exp().min(MAX_GROWTH) * width;
        let height = dh.exp().min(MAX_GROWTH) * height;
        let clip = |at: f32, axis: usize| at.min(image[axis] - extra).max(0.0);
        if !self.format.rotated {
            let x2 = x + 0.5 * width - extra;
            let y2 = y + 0.5 * height - extra;
            return [
                clip(x - 0.5 * width, 1),
                clip(y - 0.5 * height, 0),
                clip(x2, 1),
                clip(y2, 0),
                0.0,
            ];
        }
        let angle = match (from[4] + deltas[4].to_degrees(), self.angle_bounds) {
            (angle, Some([low, high])) if angle < low => angle + (high - low),
            (angle, Some([low, high])) if angle > high => angle - (high - low),
            (angle, _) => angle,
        };
        if angle.abs() > self.clip_angle {
            return [x, y, width, height, angle];
        }
        let [(x, width), (y, height)] =
            [(x, width, 1), (y, height, 0)].map(|(center, side, axis)| {
                let [start, end] =
                    [-0.5, 0.5].map(|half| clip(center + half * (side - extra), axis));
                ((start + end) / 2.0, end - start + extra)
            });
        [x, y, width, height, angle]
    }
}
