//! Saying that a function is also an operator.

use doppio_arity::Role;

/// An operator that is exactly the function of the same name.
#[derive(Debug)]
pub struct Declaration {
    /// The name of both.
    pub name: &'static str,
    /// The module that declares it.
    pub module: &'static str,
    /// The backward operator, its inputs, and the forward inputs whose gradients it gives.
    pub gradient: Option<(&'static str, &'static [Role], &'static [usize])>,
    /// Whether a gradient ends here. Otherwise it is an error for one to reach an operator that has none.
    pub stops_gradient: bool,
}

inventory::collect!(Declaration);

/// Every declared operator.
pub fn declarations() -> impl Iterator<Item = &'static Declaration> {
    inventory::iter::<Declaration>.into_iter()
}

/// Declares that functions are operators. `gradient: ROLES => [0]` says that the operator
/// `<name>Gradient` takes `ROLES`, and gives the gradient of input 0. `by: Other` names another
/// backward operator. `stops_gradient: true` is for one that passes none to its inputs.
macro_rules! declare_operator {
    ($($name:ident $(, gradient: $inputs:expr => $of:expr $(, by: $by:ident)?)? $(, stops_gradient: $stops:literal)?;)+) => {$(
        inventory::submit! {
            $crate::Declaration {
                name: stringify!($name),
                module: module_path!(),
                gradient: declare_operator!(@gradient $name $(, $inputs, $of $(, $by)?)?),
                stops_gradient: false $(|| $stops)?,
            }
        }
    )+};
    (@gradient $name:ident) => { None };
    (@gradient $name:ident, $inputs:expr, $of:expr) => {
        Some((concat!(stringify!($name), "Gradient"), $inputs, &$of))
    };
    (@gradient $name:ident, $inputs:expr, $of:expr, $by:ident) => {
        Some((stringify!($by), $inputs, &$of))
    };
}

pub(crate) use declare_operator;
