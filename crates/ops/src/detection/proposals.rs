//! Turning a region proposal network's maps into boxes.

use anyhow::{Result, ensure};
use doppio_net::{Io, OpContext, Operator, register_operator};

use super::boxes::Decoder;
use super::image_info;
use super::ranking::{Scored, keep_best, limit};
use super::suppression::{Candidate, Suppression};

register_operator! {
    /// `scores, deltas, im_info, anchors → rois, roi_scores`: the best boxes of each image, after
    /// non-maximum suppression.
    ///
    /// `scores` is `[n, a, h, w]`, `deltas` `[n, 4a, h, w]`, `im_info` `[n, 3]` and `anchors` `[a, 4]`.
    /// A row of `rois` is an image's index and a box. Anchors of 5 numbers give rotated boxes.
    GenerateProposals | GenerateProposalsCPP = Proposals::new, inputs: 4, outputs: 2, pure: true,
        args: [
            ("spatial_scale", "The size of the maps over that of the image. Default: 1/16."),
            ("pre_nms_topN", "How many of an image's best boxes are looked at. Default: 6000."),
            ("post_nms_topN", "How many are kept. Default: 300."),
            ("nms_thresh", "The largest overlap of two kept boxes. Default: 0.7."),
            ("min_size", "The shortest side, in pixels before the image was scaled. Default: 16."),
        ],
        args: Decoder::ARGS;
}

struct Proposals {
    decoder: Decoder,
    stride: f32,
    considered: usize,
    wanted: usize,
    threshold: f32,
    min_size: f32,
    ranked: Vec<Scored>,
    kept: Vec<Candidate>,
    rois: Vec<f32>,
    scores: Vec<f32>,
}

impl Proposals {
    fn new(cx: &OpContext) -> Result<Self> {
        let scale: f32 = cx.arg_or("spatial_scale", 1.0 / 16.0)?;
        ensure!(scale > 0.0, "`spatial_scale` must be positive, found {scale}");
        Ok(Self {
            decoder: Decoder::new(cx)?,
            stride: scale.recip(),
            considered: limit(cx.arg_or("pre_nms_topN", 6000)?),
            wanted: limit(cx.arg_or("post_nms_topN", 300)?),
            threshold: cx.arg_or("nms_thresh", 0.7)?,
            min_size: cx.arg_or("min_size", 16.0)?,
            ranked: Vec::new(),
            kept: Vec::new(),
            rois: Vec::new(),
            scores: Vec::new(),
        })
    }

    /// Leaves one image's proposals in `kept`.
    fn propose(&mut self, [scores, deltas, anchors]: [&[f32]; 3], map: [usize; 2], info: [f32; 3]) {
        let format = self.decoder.format;
        let pixels = map[0] * map[1];
        let [height, width, scale] = info;
        self.ranked.clear();
        self.ranked.extend(scores.iter().enumerate().map(Scored::new));
        keep_best(&mut self.ranked, self.considered);
        let decoded = self.ranked.iter().map(|&scored| {
            let anchor = scored.index / pixels * format.len();
            let pixel = scored.index % pixels;
            let shift = [pixel % map[1], pixel / map[1]].map(|at| at as f32 * self.stride);
            let mut from = format.read(&anchors[anchor..]);
            let mut by = [0.0; 5];
            for index in 0..format.len() {
                by[index] = deltas[(anchor + index) * pixels + pixel];
                from[index] += if format.rotated && index >= 2 { 0.0 } else { shift[index % 2] };
            }
            let coordinates = self.decoder.decode(from, by, [height.trunc(), width.trunc()]);
            Candidate { scored, coordinates }
        });
        let usable = decoded.filter(|candidate| {
            let [x, y, across, down] = format.extent(candidate.coordinates);
            across.min(down) >= self.min_size * scale && x < width && y < height
        });
        Suppression { format, threshold: self.threshold }.hard(usable, self.wanted, &mut self.kept);
    }
}

impl Operator for Proposals {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let [scores, deltas, im_info, anchors] = io.inputs()?;
        let [images, kinds, height, width] = scores.dims()?;
        let len = match *anchors.shape() {
            [count, len @ (4 | 5)] if count == kinds => len,
            _ => return Err(anchors.mismatch(format_args!("shape [{kinds}, 4] or [{kinds}, 5]"))),
        };
        deltas.expect_shape(&[images, kinds * len, height, width])?;
        self.decoder.format.rotated = len == 5;
        self.decoder.check()?;
        let scores = scores.data()?;
        let deltas = deltas.data()?;
        let count = kinds * height * width;
        self.rois.clear();
        self.scores.clear();
        for (image, &info) in image_info(im_info, Some(images))?.iter().enumerate() {
            let maps = [
                &scores[image * count..][..count],
                &deltas[image * count * len..],
                anchors.data()?,
            ];
            self.propose(maps, [height, width], info);
            for kept in &self.kept {
                self.rois.push(image as f32);
                self.rois.extend(&kept.coordinates[..len]);
                self.scores.push(kept.scored.score);
            }
        }
        io.output(0).assign(&[self.scores.len(), len + 1], &self.rois)?;
        io.output(1).assign(&[self.scores.len()], &self.scores)
    }
}
