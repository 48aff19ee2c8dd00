//! The table of the operator types that are linked in.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Result, bail};

use crate::{OperatorOptions, OperatorSchema};

#[doc(hidden)]
#[derive(Debug)]
pub struct OperatorEntry {
    pub module: &'static str,
    pub schema: fn() -> OperatorOptions,
}

inventory::collect!(OperatorEntry);

static REGISTRY: LazyLock<BTreeMap<&str, Vec<(&str, OperatorSchema)>>> = LazyLock::new(|| {
    let mut registry = BTreeMap::<_, Vec<_>>::new();
    for entry in inventory::iter::<OperatorEntry> {
        let OperatorOptions(schema) = (entry.schema)();
        registry.entry(schema.name()).or_default().push((entry.module, schema));
    }
    registry
});

/// Every operator type, sorted by name.
pub fn operators() -> impl Iterator<Item = &'static OperatorSchema> {
    REGISTRY.values().map(|registrations| &registrations[0].1)
}

/// The operator type called `name`, or an error that suggests the nearest one.
///
/// A type that is registered twice is an error too, which names both modules.
pub fn find_operator(name: &str) -> Result<&'static OperatorSchema> {
    match REGISTRY.get(name).map_or(&[][..], Vec::as_slice) {
        [(_, schema)] => Ok(schema),
        [(first, _), (second, _), ..] => {
            bail!("operator `{name}` is registered twice, in `{first}` and in `{second}`")
        }
        [] => {
            let lowercase = name.to_lowercase();
            match REGISTRY
                .keys()
                .min_by_key(|known| strsim::osa_distance(&lowercase, &known.to_lowercase()))
            {
                Some(nearest) => {
                    bail!("unknown operator `{name}`; the nearest name is `{nearest}`")
                }
                None => bail!(
                    "unknown operator `{name}`: no operator is linked in; add `use doppio_ops as _;`"
                ),
            }
        }
    }
}
