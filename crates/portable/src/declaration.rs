//! Saying that a function is also an operator.

use doppio_arity::Role;

/// An operator that is exactly the function of the same name.
#[derive(Debug)]
pub struct Declaration {
    /// The name of both.
    pub name: &'static str,
    /// The module that declares it.
    pub module: &'static str,
    /// The inputs of the operator `<name>Gradient`, and the forward inputs whose gradients it gives.
    pub gradient: Option<(&'static [Role], &'static [usize])>,
}

inventory::collect!(Declaration);

/// Every declared operator.
pub fn declarations() -> impl Iterator<Item = &'static Declaration> {
    inventory::iter::<Declaration>.into_iter()
}

/// Declares that functions are operators. `gradient: ROLES => [0]` says that the operator
/// `<name>Gradient` takes `ROLES`, and gives the gradient of input 0.
macro_rules! declare_operator {
    ($($name:ident $(, gradient: $inputs:expr => $of:expr)?;)+) => {$(
        inventory::submit! {
            $crate::Declaration {
                name: stringify!($name),
                module: module_path!(),
                gradient: declare_operator!(@gradient $($inputs, $of)?),
            }
        }
    )+};
    (@gradient) => { None };
    (@gradient $inputs:expr, $of:expr) => { Some(($inputs, &$of)) };
}

pub(crate) use declare_operator;
