//! The table of the operator types that are linked in.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use doppio_process::sync::LazyLock;
use doppio_spelling::likely_name;

use crate::{OperatorOptions, OperatorSchema};

#[doc(hidden)]
#[derive(Debug)]
pub struct OperatorEntry {
    pub module: &'static str,
    pub schema: fn() -> OperatorOptions,
}

/// Operators that are made from another crate's table, each with the module that declares it.
#[doc(hidden)]
#[derive(Debug)]
pub struct OperatorFamily(pub fn() -> Vec<(&'static str, OperatorOptions)>);

inventory::collect!(OperatorEntry);
inventory::collect!(OperatorFamily);

static REGISTRY: LazyLock<BTreeMap<&str, Vec<(&str, OperatorSchema)>>> = LazyLock::new(|| {
    let mut registry = BTreeMap::<_, Vec<_>>::new();
    let entries = inventory::iter::<OperatorEntry>.into_iter();
    let single = entries.map(|entry| (entry.module, (entry.schema)()));
    let families = inventory::iter::<OperatorFamily>.into_iter().flat_map(|family| family.0());
    for (module, OperatorOptions(schema)) in single.chain(families) {
        registry.entry(schema.name()).or_default().push((module, schema));
    }
    registry
});

/// Every operator type, sorted by name.
pub fn operators() -> impl Iterator<Item = &'static OperatorSchema> {
    REGISTRY.values().map(|registrations| &registrations[0].1)
}

/// The operator type called `name`, or an error that suggests a likely one.
///
/// A type that is registered twice is an error too, which names both modules.
pub fn find_operator(name: &str) -> Result<&'static OperatorSchema> {
    match REGISTRY.get(name).map_or(&[][..], Vec::as_slice) {
        [(_, schema)] => Ok(schema),
        [(first, _), (second, _), ..] => {
            bail!("operator `{name}` is registered twice, in `{first}` and in `{second}`")
        }
        [] if REGISTRY.is_empty() => {
            bail!("unknown operator `{name}`: no operator is linked in; add `use doppio_ops as _;`")
        }
        [] => {
            let public = operators().filter(|schema| !schema.is_internal());
            match likely_name(name, public.map(OperatorSchema::name)) {
                Some(likely) => bail!("unknown operator `{name}`; the nearest name is `{likely}`"),
                None => bail!("unknown operator `{name}`"),
            }
        }
    }
}
