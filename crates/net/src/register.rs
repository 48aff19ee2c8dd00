//! Declaring an operator type.

use anyhow::Result;
use doppio_tensor::Arity;

use crate::gradient::Backward;
use crate::operator::IntoBody;
use crate::schema::Create;
use crate::{OpContext, OperatorSchema};

/// The keys of [`register_operator!`](crate::register_operator), which takes each method as
/// `key: value`.
#[derive(Debug)]
#[must_use]
pub struct OperatorOptions(pub(crate) OperatorSchema);

impl OperatorOptions {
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
        Self(OperatorSchema {
            name,
            doc,
            inputs: 1.into(),
            outputs: 1.into(),
            args: Vec::new(),
            pure: false,
            ordered: false,
            internal: false,
            places_outputs: false,
            resizes_in_place: false,
            must_be_in_place: None,
            in_place: Box::new(|_, _| false),
            gradient: None,
            create,
        })
    }

    /// How many inputs it takes: `2`, `2..=3` or `1..`.
    pub fn inputs(self, count: impl Into<Arity>) -> Self {
        Self(OperatorSchema { inputs: count.into(), ..self.0 })
    }

    /// How many outputs it gives.
    pub fn outputs(self, count: impl Into<Arity>) -> Self {
        Self(OperatorSchema { outputs: count.into(), ..self.0 })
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
        Self(OperatorSchema { pure, ..self.0 })
    }

    /// Has every executor run the operators so marked one at a time, in definition order.
    ///
    /// Collective operations need that, since all processes must make them in the same order.
    pub fn ordered(self, ordered: bool) -> Self {
        Self(OperatorSchema { ordered, ..self.0 })
    }

    /// Says that only a predictor makes it, which keeps it out of the reference.
    #[doc(hidden)]
    pub fn internal(self, internal: bool) -> Self {
        Self(OperatorSchema { internal, ..self.0 })
    }

    /// Says that it chooses the device of each output. Otherwise an operator on a GPU has the
    /// tensors that it made on the host moved there.
    pub fn places_outputs(self, places_outputs: bool) -> Self {
        Self(OperatorSchema { places_outputs, ..self.0 })
    }

    /// The (input, output) pairs that it handles itself when they are one blob, through
    /// [`Io::update`](crate::Io::update) or [`Io::held_by`](crate::Io::held_by).
    ///
    /// Any other pair may be one blob too: the operator then sees two, which are swapped for it.
    pub fn in_place(self, pairs: impl AsRef<[(usize, usize)]>) -> Self {
        let pairs = pairs.as_ref().to_vec();
        self.in_place_where(move |input, output| pairs.contains(&(input, output)))
    }

    /// Like [`in_place`](Self::in_place), as a rule on (input, output).
    pub fn in_place_if(self, rule: fn(usize, usize) -> bool) -> Self {
        self.in_place_where(rule)
    }

    /// Like [`in_place_if`](Self::in_place_if), for a rule that captures.
    #[doc(hidden)]
    pub fn in_place_where(
        self,
        rule: impl Fn(usize, usize) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self(OperatorSchema { in_place: Box::new(rule), ..self.0 })
    }

    /// Like [`in_place_if`](Self::in_place_if), but refuses a definition that separates such a pair.
    pub fn must_be_in_place(self, rule: fn(usize, usize) -> bool) -> Self {
        Self(OperatorSchema { must_be_in_place: Some(Box::new(rule)), ..self.in_place_if(rule).0 })
    }

    /// Says that a blob which [must be in place](Self::must_be_in_place) may get another shape.
    /// Otherwise shape inference takes it to keep the one that it had.
    #[doc(hidden)]
    pub fn resizes_in_place(self, resizes_in_place: bool) -> Self {
        Self(OperatorSchema { resizes_in_place, ..self.0 })
    }

    /// How to differentiate it; see [`gradient`](crate::gradient).
    pub fn gradient(
        self,
        maker: impl Fn(&mut Backward) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self(OperatorSchema { gradient: Some(Box::new(maker)), ..self.0 })
    }
}

/// Registers operator types, each with documentation, the `fn(&OpContext) -> Result<O>` that makes
/// its [`Operator`](crate::Operator) or [`ControlOperator`](crate::ControlOperator), and any methods of
/// [`OperatorOptions`] as `key: value`. `First | Second` registers several names alike.
///
/// Without those keys an operator has one input, one output and no gradient. The
/// [crate's example](crate) shows a registration.
#[macro_export]
macro_rules! register_operator {
    (@schema $name:ident [$($doc:expr),+] [$create:expr $(, $key:ident : $value:expr)*]) => {
        $crate::__private::inventory::submit! {
            $crate::__private::OperatorEntry {
                module: module_path!(),
                schema: || {
                    $crate::OperatorOptions::new(stringify!($name), concat!($($doc, "\n"),+), $create)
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
