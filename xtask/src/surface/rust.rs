//! The items and features of the published crates, from rustdoc's JSON.

use std::collections::HashSet;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{Listing, committed};
use crate::build::target_dir;
use crate::packages::{self, NEED_SYSTEM_LIBRARIES, Package};

/// Published only because other crates build on them.
const INTERNAL: [&str; 6] = [
    "doppio-file",
    "doppio-kernels",
    "doppio-portable",
    "doppio-process",
    "doppio-signatures",
    "doppio-update-rules",
];

/// Traits that the compiler implements by itself, and that nobody names in a bound.
const NOISE: [&str; 7] = [
    "Freeze",
    "RefUnwindSafe",
    "StructuralPartialEq",
    "TrivialClone",
    "Unpin",
    "UnsafeUnpin",
    "UnwindSafe",
];

/// A listing for each crate, with all the features that build anywhere.
pub(super) fn crates(shell: &Shell) -> Result<Vec<Listing>> {
    list(shell, None)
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
    let mut packages = packages::published(shell)?;
    let is_on = |feature: &str| !NEED_SYSTEM_LIBRARIES.contains(&feature) || extra == Some(feature);
    let mut features = Vec::new();
    for Package { name, features: all, .. } in &packages {
        features.extend(all.iter().filter(|f| is_on(f)).map(|f| format!("{name}/{f}")));
    }
    packages.retain(|package| {
        !INTERNAL.contains(&package.name.as_str())
            && extra.is_none_or(|extra| package.has_feature(extra))
    });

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

    let listing = |Package { name, library, features, .. }: &Package| {
        let mut lines: Vec<_> = features.iter().map(|f| format!("feature {name}/{f}")).collect();
        if let Some(library) = library {
            let json = folder.join(format!("{library}.json"));
            let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true);
            lines.extend(items(&api.build()?, library));
        }
        Ok(Listing { name: format!("rust/{name}"), lines })
    };
    packages.iter().map(listing).collect()
}

/// A trait's `impl` line stands for its methods, and a type's methods for their `impl` line.
fn items(api: &public_api::PublicApi, library: &str) -> Vec<String> {
    let lines: Vec<_> =
        api.items().map(|item| (item, without_modules(&item.to_string(), library))).collect();
    let is_impl = |line: &str| line.starts_with("impl") || line.starts_with("unsafe impl");
    let is_trait_impl = |line: &str| is_impl(line) && line.contains(" for ");
    let trait_impls: HashSet<_> =
        lines.iter().filter(|(_, line)| is_trait_impl(line)).map(|(item, _)| item.id()).collect();

    let (mut kept, mut seen) = (Vec::new(), HashSet::new());
    for (item, line) in lines {
        let is_noise = if is_trait_impl(&line) {
            line.contains(" !") || NOISE.iter().any(|name| line.contains(&format!(" {name} for ")))
        } else if is_impl(&line) {
            // Bounds show nowhere else.
            line.starts_with("impl ")
        } else {
            item.parent_id().is_some_and(|id| trait_impls.contains(&id))
                && !line.starts_with("pub type")
        };
        if !is_noise && seen.insert(line.clone()) {
            kept.push(line);
        }
    }
    kept
}

/// Drops the modules from the paths of other crates' types. Those are often private, and may change.
fn without_modules(line: &str, library: &str) -> String {
    let ends_path = |c: char| !(c.is_alphanumeric() || c == '_' || c == ':');
    let shorten = |word: &str| {
        let segments: Vec<_> = word.split("::").collect();
        let first_type = segments.iter().position(|name| name.starts_with(char::is_uppercase));
        match (segments[0], first_type) {
            // `fmt` has a `Result` and a `Write` too.
            ("std", Some(index)) if segments[1] == "io" => {
                format!("io::{}", segments[index..].join("::"))
            }
            ("alloc" | "core" | "std", Some(index)) => segments[index..].join("::"),
            (root, Some(index @ 1..)) if root != library => {
                format!("{root}::{}", segments[index..].join("::"))
            }
            _ => word.to_owned(),
        }
    };
    line.split_inclusive(ends_path).map(shorten).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_listed_crate_keeps_its_modules() {
        let line =
            "pub fn net::plan::Step::run<T: core::any::Any>(&blob::handle::Handle) -> T::Out";
        let short = "pub fn net::plan::Step::run<T: Any>(&blob::Handle) -> T::Out";
        assert_eq!(super::without_modules(line, "net"), short);
    }
}
