//! Rewriting the paths in a line, so that the line stays the same when code moves.

/// The path under which users know an item that another crate defines.
pub(super) struct Alias {
    pub(super) source_crate: String,
    pub(super) source_name: String,
    pub(super) path: String,
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn ends_path(c: char) -> bool {
    !is_in_name(c) && c != ':'
}

/// Replaces each path by the first alias that fits it.
pub(super) fn with_aliases(line: &str, aliases: &[&Alias]) -> String {
    let rename = |word: &str| {
        let path = word.trim_end_matches(|c| !is_in_name(c));
        let segments: Vec<_> = path.split("::").collect();
        // The item is the first type on the path, or else the function or macro at its end.
        let first_type = segments.iter().position(|name| name.starts_with(char::is_uppercase));
        let item = first_type.unwrap_or(segments.len() - 1);
        let fits = |alias: &&&Alias| {
            alias.source_crate == segments[0] && alias.source_name == segments[item]
        };
        match aliases.iter().find(fits) {
            Some(alias) => alias.path.clone() + &word[segments[..=item].join("::").len()..],
            None => word.to_owned(),
        }
    };
    line.split_inclusive(ends_path).map(rename).collect()
}

/// Drops the modules from the paths of other crates' types. Those are often private, and may change.
pub(super) fn without_modules(line: &str, library: &str) -> String {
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
    use super::*;

    #[test]
    fn a_moved_item_keeps_its_old_path() {
        let alias = |name: &str| Alias {
            source_crate: "store".into(),
            source_name: name.into(),
            path: format!("ops::storage::{name}"),
        };
        for (line, expected) in [
            (
                "pub fn store::Db::open(store::db::Db)",
                "pub fn ops::storage::Db::open(ops::storage::Db)",
            ),
            ("pub trait store::Db: other::Db", "pub trait ops::storage::Db: other::Db"),
            (
                "pub fn store::load() -> store::DbType",
                "pub fn ops::storage::load() -> store::DbType",
            ),
        ] {
            assert_eq!(with_aliases(line, &[&alias("Db"), &alias("load")]), expected);
        }
    }

    #[test]
    fn only_the_listed_crate_keeps_its_modules() {
        let line =
            "pub fn net::plan::Step::run<T: core::any::Any>(&blob::handle::Handle) -> T::Out";
        let short = "pub fn net::plan::Step::run<T: Any>(&blob::Handle) -> T::Out";
        assert_eq!(without_modules(line, "net"), short);
    }
}
