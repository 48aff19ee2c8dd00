//! The table of all that is linked in.
//!
//! Signatures register by name, but functions register by the type of their signature. The table is
//! built on first use, by giving each function to every name whose signature has that type. That is
//! how one function serves a whole family of names.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, bail};
use doppio_process::sync::LazyLock;
use doppio_tensor::__private::NeedsHost;
use doppio_tensor::Arity;

use crate::{DeviceKind, FunctionOptions, SignatureOptions};

#[doc(hidden)]
#[derive(Debug)]
pub struct SignatureEntry {
    pub module: &'static str,
    pub schema: fn() -> SignatureOptions,
}

#[doc(hidden)]
#[derive(Debug)]
pub struct FunctionEntry {
    pub module: &'static str,
    pub implementation: fn() -> FunctionOptions,
}

inventory::collect!(SignatureEntry);
inventory::collect!(FunctionEntry);

/// A function name, with its documentation and the devices that compute it.
pub struct FunctionSchema {
    pub(crate) signature: SignatureOptions,
    modules: Vec<&'static str>,
    implementations: Vec<(&'static str, FunctionOptions)>,
}

static REGISTRY: LazyLock<BTreeMap<&str, FunctionSchema>> = LazyLock::new(|| {
    let mut registry = BTreeMap::new();
    for entry in inventory::iter::<SignatureEntry> {
        let signature = (entry.schema)();
        let new = FunctionSchema { signature, modules: Vec::new(), implementations: Vec::new() };
        registry.entry(new.name()).or_insert(new).modules.push(entry.module);
    }
    for entry in inventory::iter::<FunctionEntry> {
        let probe = (entry.implementation)();
        for function in
            registry.values_mut().filter(|f| probe.serves(f.name(), f.signature.signature_type))
        {
            function.implementations.push((entry.module, (entry.implementation)()));
        }
    }
    registry
});

/// Every function name, sorted.
pub fn functions() -> impl Iterator<Item = &'static FunctionSchema> {
    REGISTRY.values()
}

/// The function called `name`, without a device, or an error that suggests a likely name.
pub fn find_function(name: &str) -> Result<&'static FunctionSchema> {
    let Some(function) = REGISTRY.get(name) else {
        match doppio_spelling::likely_name(name, REGISTRY.keys().copied()) {
            Some(likely) => bail!("there is no function `{name}`; the nearest name is `{likely}`"),
            None => bail!("there is no function `{name}`"),
        }
    };
    if let [first, second, ..] = function.modules[..] {
        bail!("function `{name}` is registered twice, in `{first}` and in `{second}`");
    }
    Ok(function)
}

impl FunctionSchema {
    /// The name, without a device.
    pub fn name(&self) -> &'static str {
        self.signature.name
    }

    /// What it computes, in Markdown.
    pub fn doc(&self) -> &'static str {
        self.signature.doc
    }

    /// Its keys, as (name, meaning).
    pub fn keys(&self) -> &[(&'static str, &'static str)] {
        &self.signature.keys
    }

    /// How many inputs it takes.
    pub fn inputs(&self) -> Arity {
        self.signature.inputs
    }

    /// How many outputs it gives.
    pub fn outputs(&self) -> Arity {
        self.signature.outputs
    }

    /// Whether it does nothing but compute its outputs from its inputs, the same way each time.
    pub fn is_pure(&self) -> bool {
        self.signature.pure
    }

    /// Whether this input and output may share one buffer, where their types and shapes agree.
    pub fn works_in_place(&self, input: usize, output: usize) -> bool {
        (self.signature.in_place)(input, output)
    }

    /// Whether only a predictor's passes call it, so that it may change in any release.
    #[doc(hidden)]
    pub fn is_internal(&self) -> bool {
        self.signature.internal
    }

    /// The kinds of device that compute it in this build.
    pub fn devices(&self) -> Vec<DeviceKind> {
        let mut kinds: Vec<_> =
            self.implementations.iter().map(|(_, function)| function.kind).collect();
        kinds.sort_unstable();
        kinds
    }
}

pub(crate) fn find(
    name: &str,
    kind: DeviceKind,
) -> Result<(&'static SignatureOptions, &'static FunctionOptions)> {
    let function = find_function(name)?;
    let mut matching =
        function.implementations.iter().filter(|(_, function)| function.kind == kind);
    match (matching.next(), matching.next()) {
        (Some((_, implementation)), None) => Ok((&function.signature, implementation)),
        (Some((first, _)), Some((second, _))) => {
            bail!("function `{name}-{kind}` is registered twice, in `{first}` and in `{second}`")
        }
        (None, _) if function.implementations.is_empty() => {
            bail!("no back end computes `{name}`; link one, as with `use doppio_cpu_backend as _;`")
        }
        (None, _) => {
            let existing: Vec<_> =
                function.devices().iter().map(|kind| format!("{name}-{kind}")).collect();
            let existing = existing.join(" and ");
            Err(NeedsHost::because(format_args!(
                "this build has no function `{name}-{kind}`, only {existing}"
            )))
        }
    }
}

impl fmt::Debug for FunctionSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FunctionSchema").field("name", &self.name()).finish_non_exhaustive()
    }
}
