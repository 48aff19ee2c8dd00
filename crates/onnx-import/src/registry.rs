//! The table of the operators that are linked in.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use doppio_arity::Arity;
use doppio_process::sync::LazyLock;

use crate::{Node, Value};

/// The newest version of the default domain whose operators are known.
pub const NEWEST_OPSET: i64 = 29;

/// The outputs of an operator, from one [`Value`], an array or a `Vec`.
#[derive(Debug)]
pub struct Values(pub(crate) Vec<Value>);

impl From<Value> for Values {
    fn from(value: Value) -> Self {
        Self(vec![value])
    }
}

impl<const N: usize> From<[Value; N]> for Values {
    fn from(values: [Value; N]) -> Self {
        Self(values.into())
    }
}

impl From<Vec<Value>> for Values {
    fn from(values: Vec<Value>) -> Self {
        Self(values)
    }
}

type Import = Box<dyn Fn(&mut Node) -> Result<Values> + Send + Sync>;

/// The keys of [`register_operator!`](crate::register_operator), which takes each method as
/// `key: value`.
#[must_use]
pub struct OperatorOptions {
    pub(crate) name: &'static str,
    pub(crate) domain: &'static str,
    pub(crate) versions: RangeInclusive<i64>,
    pub(crate) inputs: Arity,
    pub(crate) widens_halves: bool,
    pub(crate) import: Import,
}

impl OperatorOptions {
    #[doc(hidden)]
    pub fn new<R: Into<Values> + 'static>(
        name: &'static str,
        import: fn(&mut Node) -> Result<R>,
    ) -> Self {
        Self {
            name,
            domain: "",
            versions: 1..=i64::MAX,
            inputs: 1.into(),
            widens_halves: false,
            import: Box::new(move |node| import(node).map(R::into)),
        }
    }

    /// Its domain, such as `com.example`. The default is that of the standard.
    pub fn domain(self, domain: &'static str) -> Self {
        Self { domain, ..self }
    }

    /// The first version of the domain in which it has this meaning. The default is 1.
    pub fn since(self, version: i64) -> Self {
        Self { versions: version..=*self.versions.end(), ..self }
    }

    /// The last such version, where another registration takes over.
    pub fn until(self, version: i64) -> Self {
        Self { versions: *self.versions.start()..=version, ..self }
    }

    /// How many inputs it takes: `2`, `2..=3` or `1..`. The default is 1.
    pub fn inputs(self, count: impl Into<Arity>) -> Self {
        Self { inputs: count.into(), ..self }
    }

    /// Gives it `float32` for each input of 16-bit floats. If the first input was one, its
    /// `float32` outputs are rounded to that type.
    pub fn widens_halves(self, widens_halves: bool) -> Self {
        Self { widens_halves, ..self }
    }
}

impl fmt::Debug for OperatorOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OperatorOptions").field("name", &self.name).finish_non_exhaustive()
    }
}

#[doc(hidden)]
#[derive(Debug)]
pub struct OperatorEntry {
    pub module: &'static str,
    pub options: fn() -> OperatorOptions,
}

inventory::collect!(OperatorEntry);

/// By name, each with the module that registers it.
static REGISTRY: LazyLock<BTreeMap<&str, Vec<(&str, OperatorOptions)>>> = LazyLock::new(|| {
    let mut registry = BTreeMap::<_, Vec<_>>::new();
    for entry in inventory::iter::<OperatorEntry> {
        let operator = (entry.options)();
        registry.entry(operator.name).or_default().push((entry.module, operator));
    }
    registry
});

/// The domain and name of each operator that is linked in, sorted. The default domain is `""`.
pub fn operators() -> impl Iterator<Item = (&'static str, &'static str)> {
    let all = REGISTRY.values().flatten().map(|(_, operator)| (operator.domain, operator.name));
    std::collections::BTreeSet::from_iter(all).into_iter()
}

/// The first version of its domain in which an operator is registered.
pub fn first_version(domain: &str, name: &str) -> Option<i64> {
    let candidates = REGISTRY.get(name)?.iter().filter(|(_, operator)| operator.domain == domain);
    candidates.map(|(_, operator)| *operator.versions.start()).min()
}

/// The operator that a name has in one version of a domain.
pub(crate) fn find(
    domain: &str,
    name: &str,
    version: i64,
) -> Result<Option<&'static OperatorOptions>> {
    if domain.is_empty() && version > NEWEST_OPSET {
        return Ok(None);
    }
    let candidates = REGISTRY.get(name).into_iter().flatten();
    let mut matching = candidates
        .filter(|(_, operator)| operator.domain == domain && operator.versions.contains(&version));
    match (matching.next(), matching.next()) {
        (Some((first, _)), Some((second, _))) => {
            bail!("ONNX operator `{name}` is registered twice, in `{first}` and in `{second}`")
        }
        (found, _) => Ok(found.map(|(_, operator)| operator)),
    }
}

/// Registers ONNX operators, each with the `fn(&mut Node) -> Result<impl Into<Values>>` that
/// imports one of its nodes, and any methods of [`OperatorOptions`] as `key: value`.
#[macro_export]
macro_rules! register_operator {
    ($($(#[doc = $doc:expr])* $name:ident = $import:expr $(, $key:ident : $value:expr)* ;)+) => {$(
        $crate::inventory::submit! {
            $crate::OperatorEntry {
                module: module_path!(),
                options: || $crate::OperatorOptions::new(stringify!($name), $import)$(.$key($value))*,
            }
        }
    )+};
}
