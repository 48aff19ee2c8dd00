//! Greedy non-maximum suppression: from the best box down, keep each that overlaps no kept one.

use crate::prelude::*;

register_operator! {
    NonMaxSuppression = non_max_suppression, inputs: 2..=5, widens_halves: true;
}

fn non_max_suppression(node: &mut Node) -> Result<Value> {
    node.apply(NonMaxSuppression { has_centres: node.attr_or("center_point_box", false)? })
}

/// The least and the greatest coordinate on each axis.
#[derive(Clone, Copy)]
struct Rectangle([[f32; 2]; 2]);

impl Rectangle {
    fn area(self) -> f32 {
        self.0.iter().map(|[low, high]| (high - low).max(0.0)).product()
    }

    /// The intersection over the union, which is NaN for two empty ones.
    fn overlap(self, other: Self) -> f32 {
        let common = |axis: usize| {
            let [[a_low, a_high], [b_low, b_high]] = [self.0[axis], other.0[axis]];
            [a_low.max(b_low), a_high.min(b_high)]
        };
        let intersection = Self([common(0), common(1)]).area();
        intersection / (self.area() + other.area() - intersection)
    }
}

/// `boxes, scores, limit?, overlap?, score? → [image, class, box]` for each box that is kept.
#[derive(Debug)]
struct NonMaxSuppression {
    /// A box is a centre and a size, not two corners.
    has_centres: bool,
}

impl NonMaxSuppression {
    fn rectangle(&self, numbers: &[f32]) -> Rectangle {
        Rectangle([0, 1].map(|axis| {
            let [a, b] = [numbers[axis], numbers[axis + 2]];
            if self.has_centres { [a - b / 2.0, a + b / 2.0] } else { [a.min(b), a.max(b)] }
        }))
    }
}

impl Routine for NonMaxSuppression {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::new(DType::I64, [Dim::UNKNOWN, 3usize.into()])]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let boxes = inputs.tensor(0)?;
        let scores = inputs.tensor(1)?;
        let (classes, count) = match *scores.shape() {
            [batch, classes, count] if boxes.shape() == [batch, count, 4] => (classes, count),
            _ => bail!("the scores {scores} do not suit the boxes {boxes}"),
        };
        let limit = usize::try_from(inputs.integer(2)?.unwrap_or(0)).unwrap_or(0);
        let threshold = |index| inputs.optional(index)?.map(Tensor::item::<f32>).transpose();
        let max_overlap = threshold(3)?.unwrap_or(0.0);
        ensure!(
            (0.0..=1.0).contains(&max_overlap),
            "expected an overlap from 0 to 1, found {max_overlap}"
        );
        let min_score = threshold(4)?;

        let boxes =
            Vec::from_iter(boxes.data()?.chunks_exact(4).map(|numbers| self.rectangle(numbers)));
        let mut selected = Vec::new();
        for (row, scores) in scores.data::<f32>()?.chunks_exact(count.max(1)).enumerate() {
            let image = row / classes;
            let is_candidate = |&index: &usize| min_score.is_none_or(|least| scores[index] > least);
            let mut candidates = Vec::from_iter((0..count).filter(is_candidate));
            candidates.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            let mut kept: Vec<Rectangle> = Vec::new();
            for index in candidates {
                cancellation_point(kept.len() * ELEMENT_WORK);
                if kept.len() == limit {
                    break;
                }
                let candidate = boxes[image * count + index];
                if !kept.iter().any(|better| better.overlap(candidate) > max_overlap) {
                    kept.push(candidate);
                    selected.extend([image, row % classes, index].map(|part| part as i64));
                }
            }
        }
        outputs[0].tensor_mut().assign(&[selected.len() / 3, 3], &selected)
    }
}
