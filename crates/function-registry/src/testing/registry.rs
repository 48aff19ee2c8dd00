//! The cases that are linked in.

use anyhow::Result;

use super::case::{Case, Example};

#[doc(hidden)]
#[derive(Debug)]
pub struct CasesEntry(pub fn() -> Vec<Case>);

inventory::collect!(CasesEntry);

/// Registers a `fn() -> Vec<Case>` with [`check_all`](crate::testing::check_all).
#[macro_export]
macro_rules! register_cases {
    ($cases:expr) => {
        $crate::__private::inventory::submit!($crate::__private::CasesEntry($cases));
    };
}

pub(super) fn cases() -> impl Iterator<Item = Case> {
    inventory::iter::<CasesEntry>().flat_map(|entry| entry.0())
}

/// The calls that the registered cases make, forward and backward, for other tests to start from.
pub fn examples() -> Result<Vec<Example>> {
    let mut examples = Vec::new();
    for case in cases() {
        examples.extend(case.examples()?);
    }
    Ok(examples)
}
