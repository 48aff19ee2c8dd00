//! Operators that treat each element on its own.

mod binary;
mod cast;
mod dropout;
mod guards;
mod nary;
mod select;
#[cfg(test)]
mod tests;
mod unary;

use anyhow::{Result, ensure};
use doppio_net::gradient::Backward;
use doppio_net::{Io, Operator};

use crate::FunctionOp;

/// Registers pure operators that are the function of the same name, with the schema keys in the
/// brackets and their own.
macro_rules! function_operators {
    (@one [$($shared:ident : $default:expr),*] [$($head:tt)+] [$($key:ident : $value:expr),*]) => {
        doppio_net::register_operator! {
            $($head)+ = crate::FunctionOp::new, pure: true
                $(, $shared: $default)* $(, $key: $value)*;
        }
    };
    ($shared:tt $($(#[doc = $doc:expr])+ $($name:ident)|+ $(, $key:ident : $value:expr)*;)+) => {$(
        super::function_operators!(@one $shared [$(#[doc = $doc])+ $($name)|+] [$($key: $value),*]);
    )+};
}

use function_operators;

/// Fails if the forward operator works in place, for a gradient that needs the inputs' values.
fn inputs_survive<'b, 'a>(backward: &'b mut Backward<'a>) -> Result<&'b mut Backward<'a>> {
    let y = &backward.forward().output[0];
    ensure!(!backward.forward().input.contains(y), "it needs `{y}`, which the operator overwrites");
    Ok(backward)
}

/// Makes the first output equal to the first input, of any type and on any device.
fn pass_on(io: &mut Io) -> Result<()> {
    io.update(0, 0).map(drop)
}

/// An operator that calls `function` if there is one, and otherwise passes its input on.
fn function_or_copy(mut function: Option<FunctionOp>) -> impl Operator {
    move |io: &mut Io| match &mut function {
        Some(function) => function.run(io),
        None => pass_on(io),
    }
}
