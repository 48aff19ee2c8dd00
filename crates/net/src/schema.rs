//! What is registered about an operator type.

use std::fmt;

use anyhow::{Result, ensure};
use doppio_proto::OperatorDef;
use doppio_tensor::Arity;

use crate::OpContext;
use crate::gradient::Backward;
use crate::operator::{Body, IntoBody};

type Create = Box<dyn Fn(&OpContext) -> Result<Body> + Send + Sync>;
type PairRule = Box<dyn Fn(usize, usize) -> bool + Send + Sync>;
pub(crate) type GradientMaker = Box<dyn Fn(&mut Backward) -> Result<()> + Send + Sync>;

/// An operator type: its name, documentation, counts and gradient.
pub struct Schema {
    name: &'static str,
    doc: &'static str,
    inputs: Arity,
    outputs: Arity,
    args: Vec<(&'static str, &'static str)>,
    pure: bool,
    pub(crate) ordered: bool,
    pub(crate) places_outputs: bool,
    must_be_in_place: Option<PairRule>,
    pub(crate) in_place: PairRule,
    pub(crate) gradient: Option<GradientMaker>,
    pub(crate) create: Create,
}

impl Schema {
    /// The type, as definitions spell it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it does, in Markdown.
    pub fn doc(&self) -> &'static str {
        self.doc
    }

    /// How many inputs it takes.
    pub fn inputs(&self) -> Arity {
        self.inputs
    }

    /// How many outputs it gives.
    pub fn outputs(&self) -> Arity {
        self.outputs
    }

    /// Its arguments, as (name, meaning).
    pub fn args(&self) -> &[(&'static str, &'static str)] {
        &self.args
    }

    /// Whether it can be differentiated.
    pub fn has_gradient(&self) -> bool {
        self.gradient.is_some()
    }

    /// Whether it does nothing but compute its outputs from its inputs, the same way each time.
    pub fn is_pure(&self) -> bool {
        self.pure
    }

    /// Whether giving this input and output one blob saves memory.
    pub fn works_in_place(&self, input: usize, output: usize) -> bool {
        (self.in_place)(input, output)
    }

    /// Whether a definition must give this input and output one name.
    pub fn requires_in_place(&self, input: usize, output: usize) -> bool {
        self.must_be_in_place.as_ref().is_some_and(|required| required(input, output))
    }

    pub(crate) fn check(&self, def: &OperatorDef) -> Result<()> {
        self.inputs.check(def.input.len(), "inputs")?;
        self.outputs.check(def.output.len(), "outputs")?;
        let Some(required) = &self.must_be_in_place else { return Ok(()) };
        for (i, input) in def.input.iter().enumerate() {
            for (o, output) in def.output.iter().enumerate().filter(|&(o, _)| required(i, o)) {
                ensure!(
                    input == output,
                    "input {i} and output {o} must be one blob, found `{input}` and `{output}`"
                );
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schema").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Builds a [`Schema`]. Its methods are the keys of [`register_operator!`](crate::register_operator).
#[derive(Debug)]
#[must_use]
pub struct SchemaBuilder(pub(crate) Schema);

impl SchemaBuilder {
    #[doc(hidden)]
    pub fn new<K, O>(
        name: &'static str,
        doc: &'static str,
        create: fn(&OpContext) -> Result<O>,
    ) -> Self
    where
        O: IntoBody<K> + 'static,
    {
        Self::erased(name, doc, Box::new(move |cx| create(cx).map(O::into_body)))
    }

    fn erased(name: &'static str, doc: &'static str, create: Create) -> Self {
        Self(Schema {
            name,
            doc,
            inputs: 1.into(),
            outputs: 1.into(),
            args: Vec::new(),
            pure: false,
            ordered: false,
            places_outputs: false,
            must_be_in_place: None,
            in_place: Box::new(|_, _| false),
            gradient: None,
            create,
        })
    }

    /// How many inputs it takes: `2`, `2..=3` or `1..`.
    pub fn inputs(self, count: impl Into<Arity>) -> Self {
        Self(Schema { inputs: count.into(), ..self.0 })
    }

    /// How many outputs it gives.
    pub fn outputs(self, count: impl Into<Arity>) -> Self {
        Self(Schema { outputs: count.into(), ..self.0 })
    }

    /// Documents arguments, as (name, meaning). It may be repeated, to add to a shared list.
    pub fn args(mut self, args: impl AsRef<[(&'static str, &'static str)]>) -> Self {
        self.0.args.extend(args.as_ref());
        self
    }

    /// Says that it has no state, randomness or side effect, and overwrites its outputs whole.
    ///
    /// A predictor may then run it ahead of time, drop it if unused, and reuse its blobs.
    pub fn pure(self, pure: bool) -> Self {
        Self(Schema { pure, ..self.0 })
    }

    /// Has every executor run the operators so marked one at a time, in definition order.
    ///
    /// Collective operations need that, since all processes must make them in the same order.
    pub fn ordered(self, ordered: bool) -> Self {
        Self(Schema { ordered, ..self.0 })
    }

    /// Says that it chooses the device of each output. Otherwise an operator on a GPU has the
    /// tensors that it made on the host moved there.
    pub fn places_outputs(self, places_outputs: bool) -> Self {
        Self(Schema { places_outputs, ..self.0 })
    }

    /// The (input, output) pairs that it handles itself when they are one blob, through
    /// [`Io::update`](crate::Io::update) or [`Io::held_by`](crate::Io::held_by).
    ///
    /// Any other pair may be one blob too: the operator then sees two, which are swapped for it.
    pub fn in_place(self, pairs: impl AsRef<[(usize, usize)]>) -> Self {
        let pairs = pairs.as_ref().to_vec();
        Self(Schema {
            in_place: Box::new(move |input, output| pairs.contains(&(input, output))),
            ..self.0
        })
    }

    /// Like [`in_place`](Self::in_place), as a rule on (input, output).
    pub fn in_place_if(self, rule: fn(usize, usize) -> bool) -> Self {
        Self(Schema { in_place: Box::new(rule), ..self.0 })
    }

    /// Like [`in_place_if`](Self::in_place_if), but refuses a definition that separates such a pair.
    pub fn must_be_in_place(self, rule: fn(usize, usize) -> bool) -> Self {
        Self(Schema { must_be_in_place: Some(Box::new(rule)), ..self.in_place_if(rule).0 })
    }

    /// How to differentiate it; see [`gradient`](crate::gradient).
    pub fn gradient(
        self,
        maker: impl Fn(&mut Backward) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self(Schema { gradient: Some(Box::new(maker)), ..self.0 })
    }
}

/// Registers operator types, each with documentation, the `fn(&OpContext) -> Result<O>` that makes
/// its [`Operator`](crate::Operator) or [`ControlOperator`](crate::ControlOperator), and any methods of
/// [`SchemaBuilder`] as `key: value`. `First | Second` registers several names alike.
#[macro_export]
macro_rules! register_operator {
    (@schema $name:ident [$($doc:expr),+] [$create:expr $(, $key:ident : $value:expr)*]) => {
        $crate::__private::inventory::submit! {
            $crate::__private::OperatorEntry {
                module: module_path!(),
                schema: || {
                    $crate::SchemaBuilder::new(stringify!($name), concat!($($doc, "\n"),+), $create)
                        $(.$key($value))*
                },
            }
        }
    };
    (@names [$($name:ident)+] $docs:tt $rest:tt) => {
        $($crate::register_operator!(@schema $name $docs $rest);)+
    };
    ($($(#[doc = $doc:expr])+ $($name:ident)|+ = $create:expr $(, $key:ident : $value:expr)* ;)+) => {
        $($crate::register_operator!(@names [$($name)+] [$($doc),+] [$create $(, $key: $value)*]);)+
    };
}
