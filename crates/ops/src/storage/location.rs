//! The arguments that say where a database is, and the operator that looks for one.

use anyhow::Result;
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_storage::__private::Location;

pub(super) const ARGS: [(&str, &str); 2] = [
    (
        "db_type",
        "`minidb`, `lmdb` or `leveldb`. Default: that of the database there, or else `lmdb` for a folder and `minidb` for a file.",
    ),
    ("absolute_path", "Use the path as it is, and not under the workspace's root folder."),
];

/// Reads [`ARGS`].
pub(super) fn of(cx: &OpContext) -> Result<Location> {
    let db_type = cx.arg_or("db_type", String::new())?;
    if cx.arg_or("absolute_path", false)? {
        Location::as_given(&db_type)
    } else {
        Location::under_root(&db_type)
    }
}

fn exists(cx: &OpContext) -> Result<impl Operator + use<>> {
    let location = of(cx)?;
    let name: String = cx.required_arg("db_name")?;
    Ok(move |io: &mut Io| {
        let exists = location.exists(&name, io.context().workspace())?;
        io.output(0).assign(&[], &[exists])
    })
}

register_operator! {
    /// Whether a database exists, as a `bool` scalar.
    DBExists = exists, inputs: 0, outputs: 1, gradient: none,
        args: [("db_name", "The database's path.")], args: ARGS;
}
