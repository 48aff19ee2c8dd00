//! Moving proposals between the levels of a feature pyramid.

use anyhow::{Result, anyhow, ensure};
use doppio_net::{Input, Io, OpContext, Operator, register_operator};

use super::boxes::{Format, PLUS_ONE_ARG};
use super::ranking::{Scored, limit};

const COLLECT_ARGS: [(&str, &str); 3] = [
    ("rpn_min_level", "The level of the first input. Default: 2."),
    ("rpn_max_level", "The last level. Default: 6."),
    ("rpn_post_nms_topN", "How many proposals are kept. Default: 2000."),
];
const DISTRIBUTE_ARGS: [(&str, &str); 5] = [
    ("roi_min_level", "The first level that gets regions. Default: 2."),
    ("roi_max_level", "The last level. Default: 5."),
    ("roi_canonical_scale", "The side of a square at the canonical level. Default: 224."),
    ("roi_canonical_level", "That level. Each doubling of the side adds one. Default: 4."),
    PLUS_ONE_ARG,
];

register_operator! {
    /// `level_rois..., level_scores... → rois`: the best proposals of all levels, best first.
    CollectRpnProposals = collect, inputs: 2.., pure: true, args: COLLECT_ARGS;
    /// `rois → level_rois..., restore`: sorts regions into levels by size. `restore` gives each
    /// region's place when the levels are joined again.
    DistributeFpnProposals = distribute, outputs: 2.., pure: true, args: DISTRIBUTE_ARGS;
    /// `level_rois..., level_scores... → rois, level_rois..., restore`: `CollectRpnProposals`, then
    /// `DistributeFpnProposals`.
    CollectAndDistributeFpnRpnProposals = collect_and_distribute, inputs: 2.., outputs: 3..,
        pure: true, args: COLLECT_ARGS, args: DISTRIBUTE_ARGS;
}

/// `image x1 y1 x2 y2`.
type Roi = [f32; 5];

fn collect(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut collector = Collector::new(cx)?;
    Ok(move |io: &mut Io| collector.run(io).map(drop))
}

fn distribute(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut distributor = Distributor::new(cx, 0)?;
    let mut rois = Vec::new();
    Ok(move |io: &mut Io| {
        rois.clear();
        append(io.input(0)?, &mut rois)?;
        distributor.run(&rois, io)
    })
}

fn collect_and_distribute(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut collector = Collector::new(cx)?;
    let mut distributor = Distributor::new(cx, 1)?;
    Ok(move |io: &mut Io| distributor.run(collector.run(io)?, io))
}

/// Boxes without an index are in image 0.
fn append(input: Input, rois: &mut Vec<Roi>) -> Result<()> {
    let data = input.data::<f32>()?;
    match input.shape() {
        [_, 5] | [0, ..] => rois.extend(data.as_chunks::<5>().0),
        [_, 4] => rois.extend(data.as_chunks().0.iter().map(|&[a, b, c, d]| [0.0, a, b, c, d])),
        _ => return Err(input.mismatch("shape [n, 4] or [n, 5]")),
    }
    Ok(())
}

/// The first level, and how many there are.
fn levels(cx: &OpContext, prefix: &str, default_last: i32) -> Result<(i32, i64)> {
    let first = cx.arg_or(&format!("{prefix}_min_level"), 2)?;
    let last = cx.arg_or(&format!("{prefix}_max_level"), default_last)?;
    Ok((first, i64::from(last) - i64::from(first) + 1))
}

#[derive(Default)]
struct Collector {
    wanted: usize,
    all: Vec<Roi>,
    ranked: Vec<Scored>,
    best: Vec<Roi>,
}

impl Collector {
    fn new(cx: &OpContext) -> Result<Self> {
        let expected = 2 * levels(cx, "rpn", 6)?.1;
        let found = cx.inputs().len();
        ensure!(
            expected == found as i64,
            "`rpn_min_level` and `rpn_max_level` call for {expected} inputs, found {found}"
        );
        Ok(Self { wanted: limit(cx.arg_or("rpn_post_nms_topN", 2000)?), ..Self::default() })
    }

    /// Writes the first output.
    fn run(&mut self, io: &mut Io) -> Result<&[Roi]> {
        self.all.clear();
        self.ranked.clear();
        let levels = io.input_count() / 2;
        for level in 0..levels {
            let start = self.all.len();
            let scores = io.input(levels + level)?;
            append(io.input(level)?, &mut self.all)?;
            if start + scores.len() != self.all.len() {
                return Err(scores.mismatch(format_args!("{} scores", self.all.len() - start)));
            }
            self.ranked.extend((start..).zip(scores.data()?).map(Scored::new));
        }
        self.ranked
            .sort_unstable_by(|a, b| b.score.total_cmp(&a.score).then(a.index.cmp(&b.index)));
        self.ranked.truncate(self.wanted);
        self.best.clear();
        self.best.extend(self.ranked.iter().map(|scored| self.all[scored.index]));
        io.output(0).assign(&[self.best.len(), 5], self.best.as_flattened())?;
        Ok(&self.best)
    }
}

struct Distributor {
    first_output: usize,
    level_count: usize,
    /// Counted from the first level, like `assigned`.
    canonical_level: f32,
    canonical_side: f32,
    format: Format,
    assigned: Vec<usize>,
    restore: Vec<i32>,
}

impl Distributor {
    fn new(cx: &OpContext, first_output: usize) -> Result<Self> {
        let (first, count) = levels(cx, "roi", 5)?;
        let found = cx.outputs().len();
        let expected = count + first_output as i64 + 1;
        ensure!(
            expected == found as i64,
            "`roi_min_level` and `roi_max_level` call for {expected} outputs, found {found}"
        );
        Ok(Self {
            first_output,
            level_count: count as usize,
            canonical_level: cx.arg_or("roi_canonical_level", 4.0)? - first as f32,
            canonical_side: cx.arg_or("roi_canonical_scale", 224.0)?,
            format: Format { rotated: false, ..Format::new(cx)? },
            assigned: Vec::new(),
            restore: Vec::new(),
        })
    }

    fn run(&mut self, rois: &[Roi], io: &mut Io) -> Result<()> {
        self.assigned.clear();
        for roi in rois {
            let [_, _, width, height] = self.format.extent(self.format.read(&roi[1..]));
            if width * height < 0.0 {
                return Err(anyhow!("the region {roi:?} has a negative area"));
            }
            let doublings = ((width * height).sqrt() / self.canonical_side + 1e-6).log2();
            self.assigned
                .push(((self.canonical_level + doublings) as usize).min(self.level_count - 1));
        }
        self.restore.resize(rois.len(), 0);
        let mut place = 0;
        for level in 0..self.level_count {
            let members = (0..rois.len()).filter(|&index| self.assigned[index] == level);
            let rows =
                io.output(self.first_output + level).resized(&[members.clone().count(), 5])?;
            for (row, index) in rows.as_chunks_mut().0.iter_mut().zip(members) {
                *row = rois[index];
                self.restore[index] = place;
                place += 1;
            }
        }
        io.output(self.first_output + self.level_count).assign(&[rois.len()], &self.restore)
    }
}
