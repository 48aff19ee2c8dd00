//! The lines for one library.
//!
//! Rustdoc's JSON shows an item of another crate only as `pub use`. An item that has moved to another
//! of doppio's crates is re-exported with `#[doc(inline)]`, and must keep its old lines. So such a
//! re-export is replaced by the item's lines from the crate that defines it, under the old path.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use public_api::{PublicApi, PublicItem};
use serde_json::Value;

use super::paths::{Alias, with_aliases, without_modules};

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

pub(super) struct Library {
    pub(super) name: String,
    api: PublicApi,
    /// Rustdoc's table from the id of each item that the crate mentions to its kind and its path.
    paths: Value,
    inlined: Vec<Inlined>,
}

/// A `#[doc(inline)]` re-export of one item of another crate.
struct Inlined {
    /// The id of the `use` itself.
    id: u32,
    alias: Alias,
    /// The item's entry in [`Library::paths`].
    target: Value,
}

impl Library {
    pub(super) fn read(name: &str, file: &Path) -> Result<Self> {
        let api = public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true).build()?;
        let mut json: Value = serde_json::from_slice(&fs::read(file)?)?;
        let inlined = api.items().filter_map(|item| Inlined::of(item, &json)).collect();
        Ok(Self { name: name.to_owned(), api, paths: json["paths"].take(), inlined })
    }

    /// The listing. `all` has every library of doppio, this one included.
    pub(super) fn lines(&self, all: &[Self]) -> Result<Vec<String>> {
        // An item that several crates re-export goes by this crate's name for it, if it has one.
        let inlined = self.inlined.iter().chain(all.iter().flat_map(|library| &library.inlined));
        let aliases: Vec<_> = inlined.map(|inlined| &inlined.alias).collect();
        let line = |item: &PublicItem| {
            without_modules(&with_aliases(&item.to_string(), &aliases), &self.name)
        };

        let mut lines = Vec::new();
        for item in self.significant_items() {
            let inlined = self.inlined.iter().find(|inlined| inlined.id == item.id().0);
            let source = inlined.and_then(|inlined| {
                all.iter().find(|library| library.name == inlined.alias.source_crate)
            });
            match inlined.zip(source) {
                Some((inlined, source)) => lines.extend(source.definition(inlined)?.map(line)),
                None => lines.push(line(item)),
            }
        }
        let mut seen = HashSet::new();
        lines.retain(|line| seen.insert(line.clone()));
        Ok(lines)
    }

    /// The item of this library that `inlined` re-exports, with its members and its impls.
    fn definition(&self, inlined: &Inlined) -> Result<impl Iterator<Item = &PublicItem> + use<'_>> {
        let is_target = |item: &&PublicItem| {
            let entry = &self.paths[item.id().0.to_string()];
            ["kind", "path"].iter().all(|&key| entry[key] == inlined.target[key])
        };
        let root = self.api.items().find(is_target).map(PublicItem::id);
        let root =
            root.with_context(|| format!("{} is hidden in {}", inlined.alias.path, self.name))?;

        // The deepest item is a method or a field, two levels down in an impl or a variant.
        let children = self.api.items().filter(|item| item.parent_id() == Some(root));
        let parents: HashSet<_> = children.map(PublicItem::id).chain([root]).collect();
        Ok(self.significant_items().filter(move |item| {
            item.id() == root || item.parent_id().is_some_and(|id| parents.contains(&id))
        }))
    }

    /// A trait's `impl` line stands for its methods, and a type's methods for their `impl` line.
    fn significant_items(&self) -> impl Iterator<Item = &PublicItem> {
        let is_impl = |line: &str| line.starts_with("impl") || line.starts_with("unsafe impl");
        let is_trait_impl = move |line: &str| is_impl(line) && line.contains(" for ");
        let trait_impls = self.api.items().filter(|item| is_trait_impl(&item.to_string()));
        let trait_impls: HashSet<_> = trait_impls.map(PublicItem::id).collect();

        self.api.items().filter(move |item| {
            let line = without_modules(&item.to_string(), &self.name);
            let is_noise = if is_trait_impl(&line) {
                line.contains(" !")
                    || NOISE.iter().any(|name| line.contains(&format!(" {name} for ")))
            } else if is_impl(&line) {
                // Bounds show nowhere else.
                line.starts_with("impl ")
            } else {
                item.parent_id().is_some_and(|id| trait_impls.contains(&id))
                    && !line.starts_with("pub type")
            };
            !is_noise
        })
    }
}

impl Inlined {
    fn of(item: &PublicItem, json: &Value) -> Option<Self> {
        let id = item.id().0;
        let entry = &json["index"][id.to_string()];
        let target = &json["paths"][entry["inner"]["use"]["id"].as_u64()?.to_string()];
        let is_inlined = entry["attrs"].to_string().contains("doc(inline)");
        // A whole crate has a listing of its own.
        if !is_inlined || target["kind"] == "module" {
            return None;
        }
        let source = target["path"].as_array()?;
        let alias = Alias {
            source_crate: source.first()?.as_str()?.to_owned(),
            source_name: source.last()?.as_str()?.to_owned(),
            path: item.to_string().strip_prefix("pub use ")?.to_owned(),
        };
        Some(Self { id, alias, target: target.clone() })
    }
}
