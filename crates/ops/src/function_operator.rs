//! Operators that take after a function.
//!
//! Such an operator inherits its documentation, counts, arguments, purity and in-place pairs from
//! the function's signature, so its registration says only what Caffe2 adds to those. Each one also
//! knows which call of a function a definition amounts to. That one answer both creates the
//! operator and serves [`function_call`], so the two cannot disagree.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, bail};
use doppio_function_registry::{FuncConfig, find_function};
use doppio_net::__private::OperatorFamily;
use doppio_net::gradient::Backward;
use doppio_net::{OpContext, Operator, OperatorOptions, find_operator};
use doppio_process::sync::LazyLock;
use doppio_proto::OperatorDef;
use doppio_tensor::Arity;

use crate::shape::MovementOp;
use crate::{FunctionOp, config_from_args};

/// A function's name, and the keys to bind it with.
pub type FunctionCall = (&'static str, FuncConfig);

type FindCall = fn(&OperatorDef) -> Result<Option<FunctionCall>>;
type Create = Box<dyn Fn(&OpContext) -> Result<Box<dyn Operator>> + Send + Sync>;

/// The keys of [`register_function_operator!`](crate::register_function_operator), which takes each
/// method as `key: value`.
#[must_use]
pub struct FunctionOperatorOptions {
    name: &'static str,
    options: OperatorOptions,
    args: Vec<(&'static str, &'static str)>,
    dispatch: Dispatch,
}

/// How a definition becomes something to run.
struct Dispatch {
    function: &'static str,
    call: Option<FindCall>,
    otherwise: Option<Create>,
    moves_strings: bool,
}

impl FunctionOperatorOptions {
    #[doc(hidden)]
    pub fn new(name: &'static str, function: &'static str, doc: &'static str) -> Self {
        let dispatch = Dispatch { function, call: None, otherwise: None, moves_strings: false };
        let Ok(schema) = find_function(function) else {
            // A registration cannot fail, so any definition is let through to meet the error.
            let options = OperatorOptions::new(name, doc, create).inputs(0..).outputs(0..);
            return Self { name, options, args: Vec::new(), dispatch };
        };
        let doc = if doc.is_empty() { schema.doc() } else { doc };
        let options = OperatorOptions::new(name, doc, create)
            .inputs(schema.inputs())
            .outputs(schema.outputs())
            .pure(schema.is_pure())
            .internal(schema.is_internal())
            .in_place_where(|input, output| schema.works_in_place(input, output));
        Self { name, options, args: schema.keys().to_vec(), dispatch }
    }

    /// How to differentiate it; see [`gradient`](doppio_net::gradient).
    pub fn gradient(
        self,
        maker: impl Fn(&mut Backward) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { options: self.options.gradient(maker), ..self }
    }

    /// How many inputs it takes, where that differs from the function's count.
    pub fn inputs(self, count: impl Into<Arity>) -> Self {
        Self { options: self.options.inputs(count), ..self }
    }

    /// How many outputs it gives, where that differs from the function's count.
    pub fn outputs(self, count: impl Into<Arity>) -> Self {
        Self { options: self.options.outputs(count), ..self }
    }

    /// Documents arguments beyond the function's keys, as (name, meaning). One that has a key's
    /// name takes its place.
    pub fn args(mut self, args: impl AsRef<[(&'static str, &'static str)]>) -> Self {
        for &(name, meaning) in args.as_ref() {
            match self.args.iter_mut().find(|(known, _)| *known == name) {
                Some(known) => known.1 = meaning,
                None => self.args.push((name, meaning)),
            }
        }
        self
    }

    /// Names the function's keys that are no arguments, because the operator supplies them.
    pub fn supplies(mut self, keys: impl AsRef<[&'static str]>) -> Self {
        self.args.retain(|(name, _)| !keys.as_ref().contains(name));
        self
    }

    /// Works out which call a definition amounts to, or `None` if it is more than one call.
    ///
    /// By default a definition whose counts suit the function calls it, with its arguments as keys.
    pub fn call(mut self, find: fn(&OperatorDef) -> Result<Option<FunctionCall>>) -> Self {
        self.dispatch.call = Some(find);
        self
    }

    /// Creates the operator for the definitions that are more than one [`call`](Self::call).
    pub fn otherwise<O: Operator>(mut self, create: fn(&OpContext) -> Result<O>) -> Self {
        self.dispatch.otherwise = Some(Box::new(move |cx| Ok(Box::new(create(cx)?))));
        self
    }

    /// Creates the operator for every definition, as none is just one call.
    pub fn create<O: Operator>(self, create: fn(&OpContext) -> Result<O>) -> Self {
        self.call(|_| Ok(None)).otherwise(create)
    }

    /// Lets strings through a function that only moves elements.
    pub(crate) fn moves_strings(mut self, moves_strings: bool) -> Self {
        self.dispatch.moves_strings = moves_strings;
        self
    }

    /// See [`OperatorOptions::places_outputs`].
    pub(crate) fn places_outputs(self, places_outputs: bool) -> Self {
        Self { options: self.options.places_outputs(places_outputs), ..self }
    }
}

impl fmt::Debug for FunctionOperatorOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FunctionOperatorOptions").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Dispatch {
    fn call(&self, def: &OperatorDef) -> Result<Option<FunctionCall>> {
        if let Some(find) = self.call {
            return find(def);
        }
        let function = find_function(self.function)?;
        if function.inputs().range().contains(&def.input.len())
            && function.outputs().range().contains(&def.output.len())
        {
            Ok(Some((self.function, config_from_args(def)?)))
        } else {
            Ok(None)
        }
    }
}

#[doc(hidden)]
#[derive(Debug)]
pub struct FunctionOperatorEntry {
    pub module: &'static str,
    pub options: fn() -> FunctionOperatorOptions,
}

inventory::collect!(FunctionOperatorEntry);

/// Every operator that takes after a function, with the module that registers it.
fn registrations() -> impl Iterator<Item = (&'static str, FunctionOperatorOptions)> {
    let entries = inventory::iter::<FunctionOperatorEntry>.into_iter();
    entries.map(|entry| (entry.module, (entry.options)())).chain(crate::portable::registrations())
}

inventory::submit! {
    OperatorFamily(|| {
        registrations().map(|(module, made)| (module, made.options.args(made.args))).collect()
    })
}

static DISPATCH: LazyLock<BTreeMap<&str, Dispatch>> =
    LazyLock::new(|| registrations().map(|(_, made)| (made.name, made.dispatch)).collect());

fn create(cx: &OpContext) -> Result<Box<dyn Operator>> {
    let dispatch = &DISPATCH[cx.def().r#type()];
    match (dispatch.call(cx.def())?, &dispatch.otherwise) {
        (Some((function, config)), _) if dispatch.moves_strings => {
            Ok(Box::new(MovementOp::with_config(cx, function, &config)?))
        }
        (Some((function, config)), _) => {
            Ok(Box::new(FunctionOp::with_config(cx, function, &config)?))
        }
        (None, Some(otherwise)) => otherwise(cx),
        (None, None) => bail!("function `{}` cannot compute this definition", dispatch.function),
    }
}

/// The function and keys of an operator that is nothing but one call, with its inputs and outputs
/// in order. Any other operator, known or not, gives `None`.
///
/// The answer holds for tensors of numbers and flags. Operators that only move elements, such as
/// `Transpose` and `Gather`, also take strings, which no function does.
///
/// # Errors
/// If the definition's counts do not suit its operator, or its arguments cannot be read.
pub fn function_call(def: &OperatorDef) -> Result<Option<FunctionCall>> {
    let Some(dispatch) = DISPATCH.get(def.r#type()) else { return Ok(None) };
    find_operator(def.r#type())?.check_counts(def)?;
    dispatch.call(def)
}

/// Registers operators that take after functions, with any methods of [`FunctionOperatorOptions`]
/// as `key: value`.
///
/// An operator has the function of its own name, unless `= Function` follows. `First | Second`
/// registers several names alike. Documentation is needed only where the function's does not fit.
///
/// ```
/// use doppio_net::find_operator;
/// use doppio_ops::register_function_operator;
///
/// register_function_operator! {
///     Rectify | Ramp = Relu;
/// }
///
/// let ramp = find_operator("Ramp")?;
/// assert!(ramp.is_pure() && ramp.works_in_place(0, 0));
/// # anyhow::Ok(())
/// ```
#[macro_export]
macro_rules! register_function_operator {
    (@one $name:ident [] $($rest:tt)+) => {
        $crate::register_function_operator!(@one $name [$name] $($rest)+);
    };
    (@one $name:ident [$function:ident] [$($doc:expr),*] [$($key:ident : $value:expr),*]) => {
        $crate::__private::inventory::submit! {
            $crate::__private::FunctionOperatorEntry {
                module: module_path!(),
                options: || {
                    let doc = concat!($($doc, "\n"),*);
                    $crate::FunctionOperatorOptions::new(stringify!($name), stringify!($function), doc)
                        $(.$key($value))*
                },
            }
        }
    };
    (@names [$($name:ident)+] $function:tt $docs:tt $keys:tt) => {
        $($crate::register_function_operator!(@one $name $function $docs $keys);)+
    };
    ($($(#[doc = $doc:expr])* $($name:ident)|+ $(= $function:ident)? $(, $key:ident : $value:expr)* ;)+) => {$(
        $crate::register_function_operator!(
            @names [$($name)+] [$($function)?] [$($doc),*] [$($key: $value),*]
        );
    )+};
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Run, tensor};

    register_function_operator! {
        Orphan = NoSuchFunction;
    }

    fn def(op_type: &str, inputs: usize, outputs: usize) -> OperatorDef {
        OperatorDef::new(op_type, vec!["x"; inputs], vec!["y"; outputs])
    }

    #[test]
    fn a_definition_names_its_function_only_if_it_is_one_call() {
        let cases = [
            (def("Relu", 1, 1), Some("Relu")),
            (def("Conv2D", 3, 1), Some("Conv")),
            (def("MaxPool2D", 1, 1), Some("MaxPool")),
            (def("Pow", 1, 1), Some("PowScalar")),
            (def("Pow", 2, 1), Some("Pow")),
            (def("Slice", 1, 1), Some("Slice")),
            (def("Slice", 3, 1), None),
            (def("Sum", 1, 1), None),
            (def("Sum", 2, 1), Some("Sum")),
            (def("Concat", 2, 2), None),
            (def("Cast", 1, 1).with_arg("to", "STRING"), None),
            (def("Dropout", 1, 2).with_arg("is_test", 0), None),
            (def("Reshape", 1, 2), None),
            (def("Unknown", 1, 1), None),
        ];
        for (def, expected) in cases {
            assert_eq!(function_call(&def).unwrap().map(|call| call.0), expected, "{def:?}");
        }
        let cast = function_call(&def("Cast", 1, 1).with_arg("to", "INT64")).unwrap();
        assert_eq!(cast, Some(("Cast", FuncConfig::new().with("to", "int64").unwrap())));
        assert!(function_call(&def("Expand", 1, 1)).is_err());
    }

    #[test]
    fn an_operator_inherits_what_its_signature_says() {
        let operator = find_operator("SpatialBN").unwrap();
        let function = find_function("SpatialBN").unwrap();
        assert_eq!(operator.doc(), function.doc());
        assert_eq!(operator.args(), function.keys());
        assert_eq!(operator.inputs(), function.inputs());
        assert_eq!(operator.outputs(), function.outputs());
        assert!(operator.works_in_place(3, 1) && !operator.works_in_place(1, 0));
        assert!(operator.is_pure() && !find_operator("Dropout").unwrap().is_pure());
    }

    #[test]
    fn only_a_misspelt_function_is_missing_and_it_is_named() {
        let missing = DISPATCH.iter().filter(|(_, found)| find_function(found.function).is_err());
        assert_eq!(Vec::from_iter(missing.map(|(name, _)| *name)), ["Orphan"]);
        let error = Run::new("Orphan", [tensor(&[1], [1.0f32])]).error();
        assert!(error.contains("there is no function `NoSuchFunction`"), "{error}");
    }
}
