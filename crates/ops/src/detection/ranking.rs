//! Sorting by score, with ties in the order that Caffe2 leaves them.
//!
//! A quantized net's scores tie all the time, and the order of tied boxes decides which survive. In
//! Caffe2 it falls out of GNU's C++ library, so these are the same textbook sorts, with the same
//! choices of pivots and children.

/// A score, and where it came from.
#[derive(Clone, Copy)]
pub(super) struct Scored {
    pub(super) score: f32,
    pub(super) index: usize,
}

impl Scored {
    pub(super) fn new((index, &score): (usize, &f32)) -> Self {
        Self { score, index }
    }

    /// A total order even with NaN, which the scans of `partition` rely on to stop.
    fn beats(self, other: Self) -> bool {
        self.score.total_cmp(&other.score).is_gt()
    }
}

/// An argument that limits a count, unless it is zero or negative.
pub(super) fn limit(argument: i64) -> usize {
    usize::try_from(argument).ok().filter(|&count| count > 0).unwrap_or(usize::MAX)
}

/// Keeps the best `count`, best first.
pub(super) fn keep_best(scores: &mut Vec<Scored>, count: usize) {
    if count < scores.len() {
        heap_sort(scores, count);
        scores.truncate(count);
    } else {
        sort(scores);
    }
}

/// Puts the best first.
pub(super) fn sort(scores: &mut [Scored]) {
    introsort(scores, 2 * scores.len().max(1).ilog2());
}

fn introsort(scores: &mut [Scored], depth: u32) {
    const SHORT: usize = 16;
    if scores.len() <= SHORT {
        for next in 1..scores.len() {
            let place = scores[..next].partition_point(|&earlier| !scores[next].beats(earlier));
            scores[place..=next].rotate_right(1);
        }
    } else if depth == 0 {
        heap_sort(scores, scores.len());
    } else {
        let cut = partition(scores);
        introsort(&mut scores[..cut], depth - 1);
        introsort(&mut scores[cut..], depth - 1);
    }
}

/// Hoare's partition around a median of three, which goes first. Returns where the second part starts.
fn partition(scores: &mut [Scored]) -> usize {
    let second = 1;
    let middle = scores.len() / 2;
    let last = scores.len() - 1;
    let beats = |a: usize, b: usize| scores[a].beats(scores[b]);
    let (better, worse) = if beats(second, middle) { (second, middle) } else { (middle, second) };
    let median = [worse, better].into_iter().find(|&at| beats(at, last));
    scores.swap(0, median.map_or(better, |at| if at == worse { worse } else { last }));
    let pivot = scores[0];
    let mut low = 1;
    let mut high = last;
    loop {
        while scores[low].beats(pivot) {
            low += 1;
        }
        while pivot.beats(scores[high]) {
            high -= 1;
        }
        if low >= high {
            return low;
        }
        scores.swap(low, high);
        low += 1;
        high -= 1;
    }
}

/// Sorts the best `count`, which is not zero, into the front. What follows them is spoilt.
fn heap_sort(scores: &mut [Scored], count: usize) {
    let (heap, rest) = scores.split_at_mut(count);
    for root in (0..count / 2).rev() {
        replace(heap, root, heap[root]);
    }
    for &next in &*rest {
        if next.beats(heap[0]) {
            replace(heap, 0, next);
        }
    }
    for end in (1..count).rev() {
        let displaced = heap[end];
        heap[end] = heap[0];
        replace(&mut heap[..end], 0, displaced);
    }
}

/// Replaces `root` in a heap that has the worst on top: the gap sinks to a leaf, and `value` rises.
fn replace(heap: &mut [Scored], root: usize, value: Scored) {
    let mut gap = root;
    while 2 * gap + 1 < heap.len() {
        let left = 2 * gap + 1;
        let child =
            left + usize::from(heap.get(left + 1).is_some_and(|right| !right.beats(heap[left])));
        heap[gap] = heap[child];
        gap = child;
    }
    while gap > root && heap[(gap - 1) / 2].beats(value) {
        heap[gap] = heap[(gap - 1) / 2];
        gap = (gap - 1) / 2;
    }
    heap[gap] = value;
}

#[cfg(test)]
mod tests {
    use super::{Scored, keep_best};

    fn best(scores: &[f32], count: usize) -> Vec<usize> {
        let mut ranked = Vec::from_iter(scores.iter().enumerate().map(Scored::new));
        keep_best(&mut ranked, count);
        ranked.iter().map(|scored| scored.index).collect()
    }

    #[test]
    fn distinct_scores_are_sorted() {
        for (len, count) in [(0, 1), (1, 1), (17, 17), (100, 1), (100, 36), (500, 999)] {
            let scores = Vec::from_iter((0..len).map(|at| (at * 211 % 503) as f32));
            let mut expected = Vec::from_iter(0..len);
            expected.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            expected.truncate(count);
            assert_eq!(best(&scores, count), expected);
        }
    }

    /// The expected orders are those of `GenerateProposals` in Caffe2 1.10.2.
    #[test]
    fn ties_fall_as_in_caffe2() {
        let scores = Vec::from_iter((0..24).map(|at| (at * at % 5) as f32));
        assert_eq!(
            best(&scores, 24),
            [12, 23, 22, 18, 17, 13, 8, 7, 2, 3, 6, 1, 21, 19, 4, 16, 14, 11, 9, 15, 5, 0, 20, 10]
        );
        assert_eq!(best(&scores, 12), [8, 13, 23, 7, 2, 3, 22, 17, 18, 12, 9, 1]);
    }
}
