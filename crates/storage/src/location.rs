//! Finding the database that a model names.

use std::path::{self, Path, PathBuf};

use anyhow::{Result, ensure};
use doppio_workspace::Workspace;

use crate::DbType;

/// How to get from a database's name to its path and its format.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    /// `None` if the path is to tell.
    db_type: Option<DbType>,
    under_root: bool,
}

impl Location {
    /// For names that are paths as they stand. An empty type is told from the path.
    pub fn as_given(db_type: &str) -> Result<Self> {
        let db_type = (!db_type.is_empty()).then(|| db_type.parse()).transpose()?;
        Ok(Self { db_type, under_root: false })
    }

    /// For names that start from the workspace's root folder.
    pub fn under_root(db_type: &str) -> Result<Self> {
        Ok(Self { under_root: true, ..Self::as_given(db_type)? })
    }

    /// The path and the format. It fails if the workspace may not touch that path.
    pub fn resolve(self, name: &str, workspace: &Workspace) -> Result<(PathBuf, DbType)> {
        ensure!(!name.is_empty(), "the database's name is empty");
        let path = if self.under_root {
            // Caffe2 joins the two with a slash, whatever the name starts with.
            workspace.root_folder().join(name.trim_start_matches('/'))
        } else {
            PathBuf::from(name)
        };
        let confine = |path: &Path| workspace.resolve_path(path::absolute(path)?);
        confine(&path)?;
        let db_type = self.db_type.unwrap_or_else(|| DbType::of(&path));
        // A folder inside the root may hold a link that leads out.
        confine(&db_type.data_file(&path))?;
        if db_type == DbType::LevelDb {
            for entry in path.read_dir().into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                    confine(&entry.path())?;
                }
            }
        }
        Ok((path, db_type))
    }

    /// Whether there is a database of this name.
    pub fn exists(self, name: &str, workspace: &Workspace) -> Result<bool> {
        let (path, db_type) = self.resolve(name, workspace)?;
        Ok(db_type.data_file(&path).is_file())
    }
}
