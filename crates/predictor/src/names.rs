//! Making up blob names that clash with no other.

use std::collections::HashMap;

/// Every name in use, with the last suffix that made another from it.
#[derive(Debug, Default)]
pub(crate) struct Names(HashMap<String, usize>);

impl Names {
    /// `wanted` if it is free, and otherwise `wanted#2`, `wanted#3` and so on.
    pub(crate) fn fresh(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.0.contains_key(&name) {
            let suffix = self.0.entry(wanted.to_owned()).or_insert(1);
            *suffix += 1;
            name = format!("{wanted}#{suffix}");
        }
        self.0.insert(name.clone(), 1);
        name
    }
}

impl<S: Into<String>> FromIterator<S> for Names {
    fn from_iter<I: IntoIterator<Item = S>>(taken: I) -> Self {
        Self(taken.into_iter().map(|name| (name.into(), 1)).collect())
    }
}
