//! Attributes that name one of a few choices.

use crate::prelude::*;

/// The choice that a text attribute names. The first is the default.
pub(crate) fn choice<T: Copy>(node: &Node, name: &str, choices: &[(&str, T)]) -> Result<T> {
    let Some(found) = node.find_attr::<String>(name)? else { return Ok(choices[0].1) };
    let chosen = choices.iter().find(|(known, _)| *known == found);
    chosen.map(|&(_, choice)| choice).with_context(|| {
        let known = Vec::from_iter(choices.iter().map(|&(known, _)| known)).join(", ");
        format!("attribute `{name}`: expected one of {known}, found {found:?}")
    })
}
