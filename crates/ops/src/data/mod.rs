//! The operators that data pipelines are made of, other than the queues.
//!
//! They compute almost nothing, so none has a function. Most keep state in a blob that threads share.

mod collect;
mod dataset;
mod index;
mod map;
mod statistics;
mod strings;
#[cfg(test)]
mod tests;
mod text_file;
mod timer;

use std::num::NonZero;

use anyhow::{Context, Result};
use doppio_net::OpContext;

/// An argument that counts something, and so must be at least 1. Without a default it is required.
fn positive_arg(cx: &OpContext, name: &str, default: Option<usize>) -> Result<usize> {
    let count = match default {
        Some(default) => cx.arg_or(name, default)?,
        None => cx.required_arg(name)?,
    };
    let count = NonZero::new(count).map(NonZero::get);
    count.with_context(|| format!("argument `{name}`: expected at least 1, found 0"))
}
