//! Where an operator finds the database that it names.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_workspace::Workspace;

use super::DbType;

pub(super) const ARGS: [(&str, &str); 2] = [
    ("db_type", "`minidb` or `lmdb`. Default: `lmdb` if the path is a folder, else `minidb`."),
    ("absolute_path", "Use the path as it is, and not under the workspace's root folder."),
];

#[derive(Clone, Copy)]
pub(super) struct Location {
    db_type: Option<DbType>,
    under_root: bool,
}

impl Location {
    pub(super) fn new(cx: &OpContext) -> Result<Self> {
        let under_root = !cx.arg_or("absolute_path", false)?;
        Ok(Self { under_root, ..Self::as_given(&cx.arg_or("db_type", String::new())?)? })
    }

    /// For paths that never start from the root folder. An empty type is told from the path.
    pub(super) fn as_given(db_type: &str) -> Result<Self> {
        let db_type = (!db_type.is_empty()).then(|| db_type.parse()).transpose()?;
        Ok(Self { db_type, under_root: false })
    }

    pub(super) fn resolve(self, name: &str, workspace: &Workspace) -> Result<(PathBuf, DbType)> {
        ensure!(!name.is_empty(), "the database's name is empty");
        let path = match self.under_root {
            // Caffe2 joins the two with a slash, whatever the name starts with.
            true => workspace.root_folder().join(name.trim_start_matches('/')),
            false => PathBuf::from(name),
        };
        let db_type = self.db_type.unwrap_or_else(|| DbType::of(&path));
        // A folder inside the root may hold a link that leads out, so both are checked.
        for part in [&path, &db_type.data_file(&path)] {
            workspace.resolve_path(std::path::absolute(part)?)?;
        }
        Ok((path, db_type))
    }
}

fn exists(cx: &OpContext) -> Result<impl Operator + use<>> {
    let (location, name) = (Location::new(cx)?, cx.required_arg::<String>("db_name")?);
    Ok(move |io: &mut Io| {
        let (path, db_type) = location.resolve(&name, io.context().workspace())?;
        io.output(0).assign(&[], &[db_type.data_file(&path).is_file()])
    })
}

register_operator! {
    /// Whether a database exists, as a `bool` scalar.
    DBExists = exists, inputs: 0, outputs: 1, args: [("db_name", "The database's path.")], args: ARGS;
}
