//! Sparse tensors, which become dense as they are read.

use anyhow::{Context, Result, bail};
use doppio_tensor::{Tensor, element_count};

use super::files::Files;
use super::tensor::shape;
use crate::proto::SparseTensorProto;

impl Files {
    /// Each value has either one position in the flattened tensor, or an index for each axis.
    pub(super) fn sparse_tensor(&mut self, proto: &SparseTensorProto) -> Result<Tensor> {
        let values = self.tensor(proto.values.as_ref().context("it has no values")?)?;
        let indices = self.tensor(proto.indices.as_ref().context("it has no indices")?)?;
        let shape = shape(&proto.dims)?;
        let flat = [element_count(&shape)?];
        let axes = match *indices.shape() {
            [count] if count == values.len() => &flat[..],
            [count, rank] if count == values.len() && rank == shape.len() && rank > 0 => &shape[..],
            _ => bail!("the indices {indices} do not suit the values {values} and shape {shape:?}"),
        };

        let mut dense = Tensor::zeros(values.dtype(), &shape)?;
        for (source, index) in indices.data::<i64>()?.chunks_exact(axes.len()).enumerate() {
            let position = index.iter().zip(axes).try_fold(0, |outer, (&at, &size)| {
                usize::try_from(at).ok().filter(|&at| at < size).map(|at| outer * size + at)
            });
            let position = position.with_context(|| format!("{index:?} is outside {axes:?}"))?;
            dense.copy_range(position, &values, source, 1)?;
        }
        dense.share()
    }
}
