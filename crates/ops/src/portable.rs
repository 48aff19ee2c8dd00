//! The operators that `doppio-portable` declares beside their functions.

use anyhow::{Result, ensure};
use doppio_net::gradient::{Backward, Role};
use doppio_portable::declarations;

use crate::FunctionOperatorOptions;

/// Each of them, with the module that declares it.
pub(crate) fn registrations() -> impl Iterator<Item = (&'static str, FunctionOperatorOptions)> {
    declarations().map(|declared| {
        let mut options = FunctionOperatorOptions::new(declared.name, declared.name, "");
        if let Some((inputs, of)) = declared.gradient {
            options = options.gradient(move |backward| call_gradient(backward, inputs, of));
        }
        (declared.module, options)
    })
}

fn call_gradient(backward: &mut Backward, inputs: &[Role], of: &[usize]) -> Result<()> {
    let forward = backward.forward();
    for (index, name) in forward.input.iter().enumerate() {
        let is_lost = inputs.contains(&Role::Input(index)) && forward.output.contains(name);
        ensure!(!is_lost, "it needs `{name}`, which the operator overwrites");
    }
    backward.call_by_roles(&format!("{}Gradient", forward.r#type()), inputs, of)
}
