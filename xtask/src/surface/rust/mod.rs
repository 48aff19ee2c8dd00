//! The items and features of the published crates, from rustdoc's JSON.

mod library;
mod paths;

use std::collections::HashSet;

use anyhow::Result;
use xshell::{Shell, cmd};

use self::library::Library;
use super::{Listing, committed};
use crate::build::target_dir;
use crate::packages::{self, NEED_SYSTEM_LIBRARIES, Package};

/// The crates that users may name. The others are published only because these build on them, and
/// their items are promised only where one of these re-exports them.
const PUBLIC: [&str; 16] = [
    "doppio-batching",
    "doppio-blob",
    "doppio-cli",
    "doppio-cpu-backend",
    "doppio-cuda-backend",
    "doppio-function-registry",
    "doppio-mpi-ops",
    "doppio-net",
    "doppio-onnx",
    "doppio-ops",
    "doppio-predictor",
    "doppio-proto",
    "doppio-queue-ops",
    "doppio-runtime",
    "doppio-tensor",
    "doppio-workspace",
];

/// A listing for each crate, with all the features that build anywhere. What `cuda` adds is apart.
pub(super) fn crates(shell: &Shell) -> Result<Vec<Listing>> {
    let needs_cuda = |line: &mut String| {
        line.contains("doppio_cuda_backend::") || line.ends_with("doppio::cuda")
    };
    let mut listings = list(shell, None)?;
    let lines = listings.iter_mut().flat_map(|listing| listing.lines.extract_if(.., needs_cuda));
    let with_cuda = Listing { name: "rust/with-cuda".into(), lines: lines.collect() };
    listings.push(with_cuda);
    Ok(listings)
}

/// The lines that `feature` adds to the committed listings.
pub(super) fn added_by(shell: &Shell, feature: &str) -> Result<Listing> {
    let mut added = Vec::new();
    for Listing { name, lines } in list(shell, Some(feature))? {
        let without: HashSet<_> = committed(shell, &name).into_iter().collect();
        added.extend(lines.into_iter().filter(|line| !without.contains(line)));
    }
    Ok(Listing { name: format!("rust/with-{feature}"), lines: added })
}

/// With `extra`, lists only the crates that have that feature, and turns it on.
fn list(shell: &Shell, extra: Option<&str>) -> Result<Vec<Listing>> {
    let packages = packages::published(shell)?;
    let is_on = |feature: &str| !NEED_SYSTEM_LIBRARIES.contains(&feature) || extra == Some(feature);
    let mut features = Vec::new();
    for Package { name, features: all, .. } in &packages {
        features.extend(all.iter().filter(|f| is_on(f)).map(|f| format!("{name}/{f}")));
    }

    let folder = target_dir(shell).join("doc");
    let libraries: Vec<_> = packages.iter().filter_map(|p| p.library.as_deref()).collect();
    for library in &libraries {
        // Cargo would take pages from an earlier `cargo doc` to mean that there is nothing to do.
        shell.remove_path(folder.join(library))?;
        shell.remove_path(folder.join(format!("{library}.json")))?;
    }
    // The whole workspace, so that the dependencies which clippy has checked serve again.
    let features = features.join(",");
    cmd!(shell, "cargo doc --quiet --locked --workspace --lib --no-deps --features {features}")
        .env("RUSTDOC", shell.current_dir().join("xtask/src/surface/rustdoc-json"))
        .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json")
        .env("LISTED_CRATES", libraries.join(" "))
        .run()?;

    let read = |name: &&str| Library::read(name, &folder.join(format!("{name}.json")));
    let libraries = libraries.iter().map(read).collect::<Result<Vec<_>>>()?;
    let listing = |Package { name, library, features, .. }: &Package| {
        let mut lines: Vec<_> = features.iter().map(|f| format!("feature {name}/{f}")).collect();
        if let Some(library) = libraries.iter().find(|read| Some(&read.name) == library.as_ref()) {
            lines.extend(library.lines(&libraries)?);
        }
        Ok(Listing { name: format!("rust/{name}"), lines })
    };
    let is_listed = |package: &&Package| {
        PUBLIC.contains(&package.name.as_str())
            && extra.is_none_or(|extra| package.has_feature(extra))
    };
    packages.iter().filter(is_listed).map(listing).collect()
}
