//! The names that blobs are stored under.

use std::collections::HashSet;

use anyhow::{Result, bail};

/// Fails if a name repeats.
pub fn check_distinct(names: &[String]) -> Result<()> {
    let mut seen = HashSet::new();
    match names.iter().find(|&name| !seen.insert(name)) {
        Some(name) => bail!("`{name}` is named twice"),
        None => Ok(()),
    }
}

/// Drops everything up to the end of the first `prefix`, which Caffe2 looks for anywhere.
pub fn strip_through<'a>(name: &'a str, prefix: &str) -> &'a str {
    name.split_once(prefix).map_or(name, |(_, rest)| rest)
}
