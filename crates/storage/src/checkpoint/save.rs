//! Writing a checkpoint.

use std::path::Path;

use anyhow::{Context, Result};
use doppio_workspace::Workspace;

use super::{Encoding, check_distinct, write_blob};
use crate::{DbType, DbWriter};

/// Writes the named blobs as a checkpoint, which replaces any old one only once it is whole.
///
/// Each blob is locked only while it is written. For a snapshot of blobs that a running net
/// updates, use the `Save` operator, which locks them all.
///
/// # Errors
/// If a blob is missing, named twice or not [`Storable`](crate::Storable), or writing fails.
pub fn save(
    workspace: &Workspace,
    blobs: impl IntoIterator<Item = impl AsRef<str>>,
    path: impl AsRef<Path>,
    db_type: DbType,
) -> Result<()> {
    let names: Vec<_> = blobs.into_iter().map(|name| name.as_ref().to_owned()).collect();
    check_distinct(&names)?;
    let mut writer = DbWriter::create(path, db_type)?;
    for name in &names {
        write_blob(&mut writer, name, &workspace.blob(name)?.read(), Encoding::default())
            .with_context(|| format!("cannot save blob `{name}`"))?;
    }
    writer.commit()
}
