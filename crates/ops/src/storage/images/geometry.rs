//! Which pixels of a picture end up in the batch.
//!
//! A picture is cut to its bounding box, scaled, cropped to a square and perhaps mirrored.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use doppio_net::OpContext;
use rand::RngExt;
use rand::rngs::SmallRng;

use super::picture::{Picture, Region};
use super::resize::{Axis, View};

pub(super) const ARGS: [(&str, &str); 11] = [
    ("scale", "Scale the shorter side to this."),
    ("minsize", "Or enlarge it to this, if it is shorter."),
    ("random_scale", "Or enlarge it to a length drawn from `[min, max]`."),
    ("warp", "Scale both sides to that length."),
    ("crop", "The side of the square that is then cut out."),
    ("mirror", "Flip half of the pictures from left to right."),
    (
        "scale_jitter_type",
        "With 1, training crops 8% to 100% of the area, with an aspect of 3:4 to 4:3.",
    ),
    ("bounding_ymin", "The top of a box to cut out first, if the record has none and it fits."),
    ("bounding_xmin", "Its left edge."),
    ("bounding_height", "Its height."),
    ("bounding_width", "Its width."),
];

/// The greatest length to which a side may be scaled.
const MAX_SIDE: usize = 1 << 16;

#[derive(Clone)]
pub(super) struct Geometry {
    pub(super) crop: usize,
    /// The lengths that the shorter side may get.
    sides: RangeInclusive<usize>,
    may_shrink: bool,
    warps: bool,
    default_box: Option<Region>,
    crops_at_random: bool,
    jitters_scale: bool,
    mirrors: bool,
}

impl Geometry {
    pub(super) fn new(cx: &OpContext, is_training: bool) -> Result<Self> {
        // Caffe2's default for each of these is -1.
        let positive = |number: i64| usize::try_from(number).ok().filter(|&number| number > 0);
        let exactly = |name| anyhow::Ok(positive(cx.arg_or(name, -1)?).map(|side| side..=side));
        let random_sides = match cx.arg_or("random_scale", vec![-1, -1])?[..] {
            [min, max] => positive(min).zip(positive(max)).map(|(min, max)| min..=max),
            _ => bail!("`random_scale` must be `[min, max]`"),
        };
        let (sides, may_shrink) = match (exactly("scale")?, random_sides.or(exactly("minsize")?)) {
            (Some(sides), None) => (sides, true),
            (None, Some(sides)) => (sides, false),
            _ => bail!("give either `scale`, or `minsize` or `random_scale`"),
        };
        ensure!(!sides.is_empty(), "`random_scale` must be `[min, max]`");
        ensure!(*sides.end() <= MAX_SIDE, "a side can be scaled to at most {MAX_SIDE}");

        let crop = cx.required_arg("crop")?;
        let shortest = *sides.start();
        ensure!((1..=shortest).contains(&crop), "`crop` must be 1 to {shortest}, found {crop}");
        let jitter_type: i32 = cx.arg_or("scale_jitter_type", 0)?;
        ensure!(matches!(jitter_type, 0 | 1), "`scale_jitter_type` must be 0 or 1");
        Ok(Self {
            crop,
            sides,
            may_shrink,
            warps: cx.arg_or("warp", false)?,
            default_box: Region::from_corner_and_size([
                cx.arg_or("bounding_ymin", -1)?,
                cx.arg_or("bounding_xmin", -1)?,
                cx.arg_or("bounding_height", -1)?,
                cx.arg_or("bounding_width", -1)?,
            ]),
            crops_at_random: is_training,
            jitters_scale: is_training && jitter_type == 1,
            mirrors: is_training && cx.arg_or("mirror", false)?,
        })
    }

    pub(super) fn choose(
        &self,
        picture: &Picture,
        bounding_box: Option<Region>,
        random: &mut SmallRng,
    ) -> View {
        let whole = Region { top: 0, left: 0, height: picture.height, width: picture.width };
        let fits = |part: &Region| {
            part.top + part.height <= whole.height && part.left + part.width <= whole.width
        };
        let bounded = bounding_box.or(self.default_box).filter(fits).unwrap_or(whole);

        let jittered = self.jitters_scale.then(|| random_part(bounded, random)).flatten();
        let (part, [height, width]) = match jittered {
            Some(part) => (part, [self.crop; 2]),
            None => (bounded, self.scaled_size(bounded, random)),
        };
        let mut axis = |start, length, scaled: usize| {
            let spare = scaled - self.crop;
            let first =
                if self.crops_at_random { random.random_range(0..=spare) } else { spare / 2 };
            Axis { source: start..start + length, scaled, kept: first..first + self.crop }
        };
        View {
            rows: axis(part.top, part.height, height),
            columns: axis(part.left, part.width, width),
            is_mirrored: self.mirrors && random.random(),
        }
    }

    fn scaled_size(
        &self,
        Region { height, width, .. }: Region,
        random: &mut SmallRng,
    ) -> [usize; 2] {
        let side = random.random_range(self.sides.clone());
        let shorter = height.min(width);
        if shorter >= side && !self.may_shrink {
            [height, width]
        } else if self.warps {
            [side, side]
        } else {
            [height, width].map(|length| length * side / shorter)
        }
    }
}

/// The random crop of Szegedy et al., "Going Deeper with Convolutions", if one of ten tries fits.
fn random_part(within: Region, random: &mut SmallRng) -> Option<Region> {
    (0..10).find_map(|_| {
        let area = (random.random_range(0.08..1.0) * (within.height * within.width) as f64).ceil();
        let aspect: f64 = random.random_range(3.0 / 4.0..4.0 / 3.0);
        let height = (area / aspect).sqrt() as usize;
        let width = (area * aspect).sqrt() as usize;
        let fits = (1..=within.height).contains(&height) && (1..=within.width).contains(&width);
        fits.then(|| Region {
            top: within.top + random.random_range(0..=within.height - height),
            left: within.left + random.random_range(0..=within.width - width),
            height,
            width,
        })
    })
}
