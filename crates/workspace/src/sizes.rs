//! The table of where a workspace's memory goes.

use std::cmp::Reverse;
use std::fmt;

use crate::Workspace;
use crate::blobs::Scope;

/// The capacity of each of a workspace's own tensors, largest first. It prints as a table.
#[derive(Clone, Debug)]
pub struct BlobSizes(Vec<Row>);

#[derive(Clone, Debug)]
struct Row {
    name: String,
    contents: String,
    bytes: usize,
}

impl Workspace {
    /// How much memory each of this workspace's own tensors holds.
    pub fn blob_sizes(&self) -> BlobSizes {
        BlobSizes::of(&self.0.scope)
    }
}

impl BlobSizes {
    pub(crate) fn of(scope: &Scope) -> Self {
        let blobs = scope.local.read().clone();
        let mut rows: Vec<_> = blobs
            .into_iter()
            .filter_map(|(name, handle)| {
                let blob = handle.read();
                Some(Row {
                    name,
                    bytes: blob.tensor().ok()?.capacity_bytes(),
                    contents: blob.to_string(),
                })
            })
            .collect();
        rows.sort_by_cached_key(|row| (Reverse(row.bytes), row.name.clone()));
        Self(rows)
    }

    /// The sum of the capacities.
    pub fn total_bytes(&self) -> usize {
        self.0.iter().map(|row| row.bytes).sum()
    }
}

impl fmt::Display for BlobSizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.total_bytes();
        writeln!(f, "{:>14} {:>6}  blob", "bytes", "share")?;
        for Row { name, contents, bytes } in &self.0 {
            let percent = 100.0 * *bytes as f64 / total.max(1) as f64;
            writeln!(f, "{bytes:>14} {percent:>5.1}%  {name}: {contents}")?;
        }
        write!(f, "{total:>14} in all")
    }
}

#[cfg(test)]
mod tests {
    use doppio_tensor::{DType, Tensor};

    use super::*;

    #[test]
    fn tensors_are_listed_largest_first() {
        let workspace = Workspace::new();
        workspace.feed("a_small", Tensor::scalar(1));
        workspace.feed("b_large", Tensor::zeros(DType::F32, &[1000]).unwrap());
        workspace.create_blob("not_a_tensor");
        let table = workspace.blob_sizes().to_string();
        let rows: Vec<_> =
            table.lines().filter_map(|line| line.split_once("%  ")).map(|(_, row)| row).collect();
        assert_eq!(rows, ["b_large: float32[1000]", "a_small: int32[]"]);
    }
}
