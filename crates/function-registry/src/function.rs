//! What a back end provides.

use std::any::{Any, TypeId};
use std::fmt;

use anyhow::Result;
use doppio_tensor::Device;

use crate::{BufferArg, BufferMut, Signature};

/// Computes the signature `S` on one device. Any `fn` with these parameters is one.
pub trait Function<S>: Send + 'static {
    /// Fills every output. The arguments have passed [`Signature::infer`].
    fn calc(
        &mut self,
        signature: &S,
        inputs: &[BufferArg],
        outputs: &mut [BufferMut],
    ) -> Result<()>;
}

impl<S, F> Function<S> for F
where
    F: FnMut(&S, &[BufferArg], &mut [BufferMut]) -> Result<()> + Send + 'static,
{
    fn calc(
        &mut self,
        signature: &S,
        inputs: &[BufferArg],
        outputs: &mut [BufferMut],
    ) -> Result<()> {
        self(signature, inputs, outputs)
    }
}

/// A kind of device that functions are registered for. It prints as in `Name-CPU` and `Name-GPU`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host.
    Cpu,
    /// Any CUDA device.
    Cuda,
}

impl From<Device> for DeviceKind {
    fn from(device: Device) -> Self {
        if device.is_host() { Self::Cpu } else { Self::Cuda }
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "CPU",
            Self::Cuda => "GPU",
        })
    }
}

/// A signature together with the function that computes it, with their types erased.
pub(crate) trait Callable: Send {
    fn signature(&self) -> &dyn Signature;
    fn calc(&mut self, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()>;
}

impl<S: Signature, F: Function<S>> Callable for (S, F) {
    fn signature(&self) -> &dyn Signature {
        &self.0
    }

    fn calc(&mut self, inputs: &[BufferArg], outputs: &mut [BufferMut]) -> Result<()> {
        self.1.calc(&self.0, inputs, outputs)
    }
}

type Attach = Box<dyn Fn(Box<dyn Any>) -> Box<dyn Callable> + Send + Sync>;

/// The keys of [`register_function!`](crate::register_function), which takes each method as
/// `key: value`.
#[must_use]
pub struct FunctionOptions {
    pub(crate) kind: DeviceKind,
    pub(crate) adds: bool,
    pub(crate) in_place: bool,
    pub(crate) attach: Attach,
    signature_type: TypeId,
    only: Option<Vec<&'static str>>,
}

impl FunctionOptions {
    #[doc(hidden)]
    pub fn new<S: Signature, F: Function<S>>(kind: DeviceKind, make: fn() -> F) -> Self {
        let attach: Attach = Box::new(move |signature| {
            Box::new((
                *signature.downcast::<S>().expect("functions are found by signature type"),
                make(),
            ))
        });
        Self {
            kind,
            adds: false,
            in_place: false,
            attach,
            signature_type: TypeId::of::<S>(),
            only: None,
        }
    }

    /// Says that it honours each output's [`mode`](BufferMut::mode). Otherwise it always assigns,
    /// and adding goes through a temporary.
    pub fn adds(self, adds: bool) -> Self {
        Self { adds, ..self }
    }

    /// Says that it handles inputs [`held_by`](BufferArg::held_by) an output. Otherwise they are
    /// copied first.
    pub fn in_place(self, in_place: bool) -> Self {
        Self { in_place, ..self }
    }

    /// Limits it to these members of the signature's family.
    pub fn only(self, names: impl AsRef<[&'static str]>) -> Self {
        Self { only: Some(names.as_ref().to_vec()), ..self }
    }

    pub(crate) fn serves(&self, name: &str, signature_type: TypeId) -> bool {
        self.signature_type == signature_type
            && self.only.as_ref().is_none_or(|names| names.contains(&name))
    }
}

impl fmt::Debug for FunctionOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FunctionOptions")
            .field("kind", &self.kind)
            .field("adds", &self.adds)
            .field("in_place", &self.in_place)
            .finish_non_exhaustive()
    }
}

/// Registers a [`Function`] for a signature type and a [`DeviceKind`], with any methods of
/// [`FunctionOptions`] as `key: value`. The expression is evaluated for each binding.
#[macro_export]
macro_rules! register_function {
    ($signature:ty, $kind:ident, $function:expr $(, $key:ident : $value:expr)* $(,)?) => {
        $crate::__private::inventory::submit! {
            $crate::__private::FunctionEntry {
                module: module_path!(),
                implementation: || {
                    $crate::FunctionOptions::new::<$signature, _>($crate::DeviceKind::$kind, || $function)
                        $(.$key($value))*
                },
            }
        }
    };
}
