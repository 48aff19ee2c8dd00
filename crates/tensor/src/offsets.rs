//! Sequence offsets: Paddle's "level of detail", which splits a tensor's rows into sequences.

use anyhow::{Context, Result, bail, ensure};

use crate::Tensor;

impl Tensor {
    /// The levels of sequence starts, outermost first; empty for a plain tensor.
    ///
    /// Each level runs from 0 to the number of sequences in the next, and the last to the number
    /// of rows.
    #[inline]
    pub fn offsets(&self) -> &[Vec<usize>] {
        &self.offsets
    }

    /// Sets the [`offsets`](Self::offsets), after checking them against the shape.
    ///
    /// ```
    /// use doppio_tensor::{DType, Tensor};
    ///
    /// // Two sentences, of two and three words.
    /// let mut words = Tensor::zeros(DType::F32, &[5, 8])?;
    /// words.set_offsets(&[vec![0, 2, 5]])?;
    /// assert!(words.set_offsets(&[vec![0, 2, 6]]).is_err());
    /// # anyhow::Ok(())
    /// ```
    pub fn set_offsets(&mut self, levels: &[Vec<usize>]) -> Result<()> {
        if !levels.is_empty() {
            let mut items = *self.shape.first().context("a scalar cannot have sequence offsets")?;
            for starts in levels.iter().rev() {
                check_sequence_starts(starts, items)?;
                items = starts.len() - 1;
            }
        }
        levels.clone_into(&mut self.offsets);
        Ok(())
    }
}

/// Checks that `starts` runs from 0 to `rows` and never goes backwards.
pub fn check_sequence_starts(starts: &[usize], rows: usize) -> Result<()> {
    ensure!(starts.first() == Some(&0), "sequence starts must begin with 0");
    if let Some([from, to]) = starts.array_windows().find(|[from, to]| to < from) {
        bail!("sequence starts go backwards, from {from} to {to}");
    }
    let end = starts[starts.len() - 1];
    ensure!(end == rows, "sequence starts end at {end}, but there are {rows} rows");
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::{DType, Tensor};

    #[test]
    fn levels_must_nest() {
        let mut tensor = Tensor::zeros(DType::F32, &[5, 2]).unwrap();
        let nested = [vec![0, 1, 3], vec![0, 2, 2, 5]];
        tensor.set_offsets(&nested).unwrap();
        for bad in [
            vec![vec![]],
            vec![vec![1, 5]],
            vec![vec![0, 3, 2, 5]],
            vec![vec![0, 6]],
            vec![vec![0, 2], vec![0, 5]],
        ] {
            assert!(tensor.set_offsets(&bad).is_err(), "{bad:?}");
        }
        assert_eq!(tensor.clone().offsets(), nested);
    }
}
