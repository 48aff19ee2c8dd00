//! What a function means, on every device.

use std::any::{Any, TypeId};
use std::fmt;

use anyhow::Result;
use doppio_symbolic::Fact;
use doppio_tensor::Arity;

use crate::{BufferArg, FuncConfig, OutputSpecs};

/// A function's parsed keys, with its rules on types and shapes.
pub trait Signature: Any + Send {
    /// Checks the inputs' types and shapes, never their elements, and describes every output.
    ///
    /// The counts of both are already within the schema's. A [`Function`](crate::Function) may
    /// rely on all that is checked here.
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()>;

    /// The floating-point operations of a call that passed `infer`; a multiply-add counts two.
    ///
    /// The default is one for each element of the first output.
    fn flops(&self, inputs: &[BufferArg], outputs: &OutputSpecs) -> u64 {
        let _ = inputs;
        outputs.shape(0).iter().product::<usize>() as u64
    }

    /// Whether this input stays on the host whatever the function's device, as a step count does.
    fn reads_on_host(&self, input: usize) -> bool {
        let _ = input;
        false
    }

    /// What is known about the first output, where the inputs' sizes may be symbols. It need hold
    /// only for calls that pass `infer`, and must then agree with it.
    #[doc(hidden)]
    fn fact(&self, inputs: &[&Fact]) -> Option<Fact> {
        let _ = inputs;
        None
    }

    /// What a predictor's passes may rely on, beyond what the registration says.
    #[doc(hidden)]
    fn properties(&self) -> Properties {
        Properties::default()
    }
}

/// What a predictor's passes may assume of an operation. The default is nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Properties {
    /// The first output is the first input.
    pub identity: bool,
    /// The first output has the first input's elements, in their order.
    pub view: bool,
    /// Each element of the output depends only on the inputs' elements at its own position, with
    /// NumPy's broadcasting, so permuting the axes of all of them alike changes nothing.
    pub elementwise: bool,
    /// Two inputs may change places.
    pub commutative: bool,
    /// It limits each element to `[min, max]`, and does nothing else.
    pub clamp: Option<[f32; 2]>,
    /// So many leading inputs, and the first output, have their axes as the key `order` says.
    pub images: usize,
    /// Its first output is a weight, in the form that a kernel reads on every run.
    pub packs: bool,
    /// The input whose memory the first output may take, where their types and shapes agree.
    pub overwrites: Option<usize>,
}

type Parse = Box<dyn Fn(&FuncConfig) -> Result<Box<dyn Signature>> + Send + Sync>;
type PairRule = Box<dyn Fn(usize, usize) -> bool + Send + Sync>;

/// The keys of [`register_signature!`](crate::register_signature), which takes each method as
/// `key: value`.
#[must_use]
pub struct SignatureOptions {
    pub(crate) name: &'static str,
    pub(crate) doc: &'static str,
    pub(crate) inputs: Arity,
    pub(crate) outputs: Arity,
    pub(crate) keys: Vec<(&'static str, &'static str)>,
    pub(crate) structured: bool,
    pub(crate) pure: bool,
    pub(crate) internal: bool,
    pub(crate) keeps_shape: bool,
    pub(crate) images: usize,
    pub(crate) in_place: PairRule,
    pub(crate) signature_type: TypeId,
    pub(crate) parse: Parse,
}

impl SignatureOptions {
    #[doc(hidden)]
    pub fn new<S: Signature>(
        name: &'static str,
        doc: &'static str,
        parse: fn(&FuncConfig) -> Result<S>,
    ) -> Self {
        Self {
            name,
            doc,
            inputs: 1.into(),
            outputs: 1.into(),
            keys: Vec::new(),
            structured: false,
            pure: true,
            internal: false,
            keeps_shape: false,
            images: 0,
            in_place: Box::new(|_, _| false),
            signature_type: TypeId::of::<S>(),
            parse: Box::new(move |config| Ok(Box::new(parse(config)?))),
        }
    }

    /// How many inputs it takes: `2`, `2..=3` or `1..`.
    pub fn inputs(self, count: impl Into<Arity>) -> Self {
        Self { inputs: count.into(), ..self }
    }

    /// How many outputs it gives, at least one.
    pub fn outputs(self, count: impl Into<Arity>) -> Self {
        Self { outputs: count.into(), ..self }
    }

    /// Documents keys, as (name, meaning). It may be repeated, to add to a shared list.
    pub fn keys(mut self, keys: impl AsRef<[(&'static str, &'static str)]>) -> Self {
        self.keys.extend(keys.as_ref());
        self
    }

    /// Lets through sparse matrices and bare sequence starts, which are otherwise refused.
    pub fn structured(self, structured: bool) -> Self {
        Self { structured, ..self }
    }

    /// Says whether it has no state or randomness, and overwrites its outputs whole. That is the
    /// default, and lets a predictor compute it ahead of time or drop it.
    pub fn pure(self, pure: bool) -> Self {
        Self { pure, ..self }
    }

    /// The (input, output) pairs that may share one buffer, where their types and shapes agree.
    pub fn in_place(self, pairs: impl AsRef<[(usize, usize)]>) -> Self {
        let pairs = pairs.as_ref().to_vec();
        Self { in_place: Box::new(move |input, output| pairs.contains(&(input, output))), ..self }
    }

    /// Like [`in_place`](Self::in_place), as a rule on (input, output).
    pub fn in_place_if(self, rule: fn(usize, usize) -> bool) -> Self {
        Self { in_place: Box::new(rule), ..self }
    }
}

/// What doppio's own functions tell its predictor.
#[doc(hidden)]
impl SignatureOptions {
    /// Says that only passes call it, which keeps it out of the reference.
    pub fn internal(self, internal: bool) -> Self {
        Self { internal, ..self }
    }

    /// Says that the first output has the type and shape of the first input.
    pub fn keeps_shape(self, keeps_shape: bool) -> Self {
        Self { keeps_shape, ..self }
    }

    /// See [`Properties::images`].
    pub fn images(self, images: usize) -> Self {
        Self { images, ..self }
    }
}

impl fmt::Debug for SignatureOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignatureOptions").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Registers function names, each with documentation, the `fn(&FuncConfig) -> Result<S>` that
/// parses its [`Signature`], and any methods of [`SignatureOptions`] as `key: value`.
///
/// Names whose signatures have one type `S` form a family, which one function per device serves.
#[macro_export]
macro_rules! register_signature {
    ($($(#[doc = $doc:expr])+ $name:ident = $parse:expr $(, $key:ident : $value:expr)* ;)+) => {$(
        $crate::__private::inventory::submit! {
            $crate::__private::SignatureEntry {
                module: module_path!(),
                schema: || {
                    $crate::SignatureOptions::new(stringify!($name), concat!($($doc, "\n"),+), $parse)
                        $(.$key($value))*
                },
            }
        }
    )+};
}
