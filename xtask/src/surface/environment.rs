//! The environment variables that the published crates read.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use xshell::Shell;

use super::Listing;
use crate::packages;

const PREFIX: &str = "DOPPIO_";
const PAGE: &str = "docs/command-line.md";
const LIMITS_PAGE: &str = "docs/limits.md";

/// Every string that is such a name, in the sources above their tests. Each must be in the manual.
pub(super) fn variables(shell: &Shell) -> Result<Listing> {
    let mut pending: Vec<_> =
        packages::published(shell)?.iter().map(|package| package.folder.join("src")).collect();
    let mut names = BTreeSet::new();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(shell.read_dir(path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let source = shell.read_file(path)?;
            let strings = source.split("\nmod tests {").take(1).flat_map(|code| code.split('"'));
            names.extend(strings.filter(|text| is_variable(text)).map(str::to_owned));
        }
    }
    let manual = shell.read_file(PAGE)? + &shell.read_file(LIMITS_PAGE)?;
    for name in &names {
        ensure!(manual.contains(name), "describe {name} in {PAGE} or {LIMITS_PAGE}");
    }
    Ok(Listing { name: "environment".into(), lines: names.into_iter().collect() })
}

fn is_variable(text: &str) -> bool {
    text.strip_prefix(PREFIX).is_some_and(|rest| {
        !rest.is_empty() && rest.chars().all(|c| c.is_ascii_uppercase() || c == '_')
    })
}
