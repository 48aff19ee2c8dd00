//! Choosing the final detections.

use std::ops::Range;

use anyhow::{Result, anyhow, bail};
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::{DType, Element, Tensor};

use super::boxes::{Format, PLUS_ONE_ARG, ROTATED_ARG};
use super::ranking::{Scored, limit, sort};
use super::suppression::{Candidate, Decay, Suppression};

register_operator! {
    /// `scores, boxes, batch_splits? → scores, boxes, classes, batch_splits?, keeps?, keeps_size?`:
    /// suppresses each class's boxes, and keeps each image's best.
    ///
    /// `scores` has a column for each class, of which one is the background, and `boxes` a box for
    /// each. `batch_splits` counts each image's rows. `keeps` is each result's row within its image,
    /// and `keeps_size` counts the results by image and class.
    BoxWithNMSLimit = Detections::new, inputs: 2..=3, outputs: 3..=6, pure: true,
        args: [
            ("score_thresh", "The score that a box must exceed. Default: 0.05."),
            ("nms", "The largest overlap that does a box no harm. Default: 0.3."),
            ("detections_per_im", "The most results for an image, or 0 for all. Default: 100."),
            ("soft_nms_enabled", "Overlapped boxes lose score and are not dropped. Default: 0."),
            ("soft_nms_method", "`linear` (default) or `gaussian`."),
            ("soft_nms_sigma", "The width of the Gaussian. Default: 0.5."),
            ("soft_nms_min_score_thres", "The lowest score that survives. Default: 0.001."),
            ("cls_agnostic_bbox_reg", "One box serves all classes. Default: 0."),
            ("input_boxes_include_bg_cls", "The background comes first; at 0 its score comes last and it has no box. Default: 1."),
            ("output_classes_include_bg_cls", "Classes count from 1, not 0. Default: 1."),
            ROTATED_ARG,
            PLUS_ONE_ARG,
        ];
}

#[derive(Clone, Copy)]
struct Detection {
    /// Counted from 1.
    class: usize,
    /// Its rank in its image, if there are too many detections.
    place: usize,
    candidate: Candidate,
}

struct Detections {
    min_score: f32,
    suppression: Suppression,
    decay: Option<Decay>,
    per_image: usize,
    shared_box: bool,
    input_has_background: bool,
    output_has_background: bool,
    buffers: Buffers,
}

#[derive(Default)]
struct Buffers {
    splits: Vec<usize>,
    ranked: Vec<Scored>,
    kept: Vec<Candidate>,
    found: Vec<Detection>,
    /// The results of all images, each with its image's index.
    results: Vec<(usize, Detection)>,
}

/// A matrix, which may have two more axes of size 1.
fn matrix(input: Input) -> Result<[usize; 2]> {
    match *input.shape() {
        [rows, columns] | [rows, columns, 1, 1] => Ok([rows, columns]),
        _ => Err(input.mismatch("2 dimensions")),
    }
}

impl Detections {
    fn new(cx: &OpContext) -> Result<Self> {
        let sigma = match cx.arg::<String>("soft_nms_method")?.as_deref() {
            None | Some("linear") => None,
            Some("gaussian") => Some(cx.arg_or("soft_nms_sigma", 0.5)?),
            Some(other) => {
                bail!("`soft_nms_method`: expected \"linear\" or \"gaussian\", found {other:?}")
            }
        };
        let decay = Decay { sigma, min_score: cx.arg_or("soft_nms_min_score_thres", 0.001)? };
        Ok(Self {
            min_score: cx.arg_or("score_thresh", 0.05)?,
            suppression: Suppression {
                format: Format::new(cx)?,
                threshold: cx.arg_or("nms", 0.3)?,
            },
            decay: cx.arg_or("soft_nms_enabled", false)?.then_some(decay),
            per_image: limit(cx.arg_or("detections_per_im", 100)?),
            shared_box: cx.arg_or("cls_agnostic_bbox_reg", false)?,
            input_has_background: cx.arg_or("input_boxes_include_bg_cls", true)?,
            output_has_background: cx.arg_or("output_classes_include_bg_cls", true)?,
            buffers: Buffers::default(),
        })
    }

    fn boxes_in_row(&self, classes: usize) -> usize {
        if self.shared_box { 1 } else { classes - usize::from(!self.input_has_background) }
    }

    fn read_splits(&mut self, input: Option<Input>, rows: usize) -> Result<()> {
        let splits = &mut self.buffers.splits;
        splits.clear();
        let Some(input) = input else {
            splits.push(rows);
            return Ok(());
        };
        input.dims::<1>()?;
        if input.dtype() == DType::F32 {
            splits.extend(input.data::<f32>()?.iter().map(|&count| count as usize));
        } else {
            splits.extend(input.indices()?.iter().map(|count| count.max(0) as usize));
        }
        match splits.iter().fold(0, |total, count| count.saturating_add(total)) {
            total if total == rows => Ok(()),
            total => Err(input.error(anyhow!("the counts add up to {total}, not to {rows} rows"))),
        }
    }

    /// Leaves an image's detections in `found`, class by class.
    fn suppress(&mut self, scores: &[f32], boxes: &[f32], rows: Range<usize>, classes: usize) {
        let format = self.suppression.format;
        let boxes_in_row = self.boxes_in_row(classes);
        let Buffers { ranked, kept, found, .. } = &mut self.buffers;
        found.clear();
        for class in (1..classes).take_while(|_| !rows.is_empty()) {
            let column = class - usize::from(!self.input_has_background);
            let candidate = |&scored: &Scored| {
                let at = (rows.start + scored.index) * boxes_in_row + column.min(boxes_in_row - 1);
                Candidate { scored, coordinates: format.read(&boxes[at * format.len()..]) }
            };
            let all = rows.clone().map(|row| &scores[row * classes + column]).enumerate();
            ranked.clear();
            ranked.extend(all.map(Scored::new).filter(|scored| scored.score > self.min_score));
            if let Some(decay) = self.decay {
                kept.clear();
                kept.extend(ranked.iter().map(candidate));
                self.suppression.soft(decay, kept);
            } else {
                sort(ranked);
                self.suppression.hard(ranked.iter().map(candidate), self.per_image, kept);
            }
            found.extend(kept.iter().map(|&candidate| Detection { class, place: 0, candidate }));
        }
    }

    /// Adds the best of `found` to the results, class by class.
    fn keep_best(&mut self, image: usize) {
        let Buffers { ranked, found, results, .. } = &mut self.buffers;
        if found.len() > self.per_image {
            ranked.clear();
            let scores = found.iter().map(|detection| &detection.candidate.scored.score);
            ranked.extend(scores.enumerate().map(Scored::new));
            sort(ranked);
            ranked.iter().enumerate().for_each(|(place, scored)| found[scored.index].place = place);
            found.retain(|detection| detection.place < self.per_image);
            found.sort_unstable_by_key(|detection| (detection.class, detection.place));
        }
        results.extend(found.iter().map(|&detection| (image, detection)));
    }

    fn write(&self, output: usize, classes: usize, tensor: &mut Tensor) -> Result<()> {
        let results = &self.buffers.results;
        let images = self.buffers.splits.len();
        let len = self.suppression.format.len();
        let first_class = usize::from(!self.output_has_background);
        match output {
            0 => list(tensor, results, |result| result.candidate.scored.score)?,
            1 => {
                let boxes = tensor.resized(&[results.len(), len])?.chunks_mut(len);
                for (to, (_, result)) in boxes.zip(results) {
                    to.copy_from_slice(&result.candidate.coordinates[..len]);
                }
            }
            2 => list(tensor, results, |result| (result.class - first_class) as f32)?,
            3 => {
                let splits = tensor.resized::<f32>(&[images])?;
                splits.fill(0.0);
                results.iter().for_each(|&(image, _)| splits[image] += 1.0);
            }
            4 => list(tensor, results, |result| result.candidate.scored.index as i32)?,
            _ => {
                let sizes = tensor.resized::<i32>(&[images, classes])?;
                sizes.fill(0);
                results
                    .iter()
                    .for_each(|(image, result)| sizes[image * classes + result.class] += 1);
            }
        }
        Ok(())
    }
}

fn list<T: Element>(
    tensor: &mut Tensor,
    results: &[(usize, Detection)],
    field: impl Fn(&Detection) -> T,
) -> Result<()> {
    for (to, (_, result)) in tensor.resized(&[results.len()])?.iter_mut().zip(results) {
        *to = field(result);
    }
    Ok(())
}

impl Operator for Detections {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        let [scores, boxes] = io.inputs()?;
        let [rows, classes @ (1..)] = matrix(scores)? else {
            return Err(scores.mismatch("at least one class"));
        };
        let expected =
            [rows, self.boxes_in_row(classes).saturating_mul(self.suppression.format.len())];
        if matrix(boxes)? != expected {
            return Err(boxes.mismatch(format_args!("shape {expected:?}")));
        }
        self.read_splits(io.optional_input(2)?, rows)?;
        self.buffers.results.clear();
        let scores = scores.data()?;
        let boxes = boxes.data()?;
        let mut start = 0;
        for image in 0..self.buffers.splits.len() {
            let end = start + self.buffers.splits[image];
            self.suppress(scores, boxes, start..end, classes);
            self.keep_best(image);
            start = end;
        }
        io.all_outputs()
            .enumerate()
            .try_for_each(|(index, tensor)| self.write(index, classes, tensor))
    }
}
