//! The best labels under a linear-chain conditional random field, by Viterbi's algorithm.

use anyhow::{Result, anyhow};
use doppio_net::gradient::none;
use doppio_net::{Input, Io, register_operator};

register_operator! {
    /// `scores, transitions → path`: the `int32` classes with the highest sum of `[steps, classes]`
    /// scores and `[from, to]` transitions.
    ViterbiPath = |_| Ok(viterbi_path), inputs: 2, pure: true, gradient: none;
    /// `scores, path → scores`: in each row, swaps the highest score with that of the path's class.
    SwapBestPath = |_| Ok(swap_best_path), inputs: 2, pure: true, gradient: none;
}

/// The position of the first highest score, and that score.
pub(super) fn best(scores: impl Iterator<Item = f32>) -> (usize, f32) {
    let higher = |best: (usize, f32), next: (usize, f32)| if next.1 > best.1 { next } else { best };
    scores.enumerate().reduce(higher).unwrap_or((0, f32::NEG_INFINITY))
}

fn steps_and_classes(scores: Input) -> Result<[usize; 2]> {
    match scores.dims()? {
        [_, 0] => Err(scores.mismatch("at least one class")),
        dims => Ok(dims),
    }
}

fn viterbi_path(io: &mut Io) -> Result<()> {
    let [scores, transitions] = io.inputs()?;
    let [steps, classes] = steps_and_classes(scores)?;
    transitions.expect_shape(&[classes, classes])?;
    let transitions = transitions.data::<f32>()?;
    let mut rows = scores.data::<f32>()?.chunks(classes);
    // The best sum of a path that ends in each class, and for each later step the class before it.
    let mut sums = rows.next().unwrap_or_default().to_vec();
    let mut before = Vec::new();
    let mut next = Vec::new();
    for row in rows {
        for (to, score) in row.iter().enumerate() {
            let arrivals = sums.iter().zip(transitions[to..].iter().step_by(classes));
            let (from, sum) = best(arrivals.map(|(sum, transition)| sum + transition));
            before.push(from);
            next.push(sum + score);
        }
        sums.clear();
        sums.append(&mut next);
    }
    let mut class = best(sums.into_iter()).0;
    for (step, slot) in io.output(0).resized::<i32>(&[steps])?.iter_mut().enumerate().rev() {
        *slot = class as i32;
        if step > 0 {
            class = before[(step - 1) * classes + class];
        }
    }
    Ok(())
}

fn swap_best_path(io: &mut Io) -> Result<()> {
    let [scores, path] = io.inputs()?;
    let [steps, classes] = steps_and_classes(scores)?;
    path.expect_shape(&[steps])?;
    let rows = io.update(0, 0)?.data_mut::<f32>()?.chunks_mut(classes);
    for (row, class) in rows.zip(path.indices()?.iter()) {
        if !(0..classes as i64).contains(&class) {
            return Err(path.error(anyhow!("{class} is out of range for {classes} classes")));
        }
        row.swap(class as usize, best(row.iter().copied()).0);
    }
    Ok(())
}
