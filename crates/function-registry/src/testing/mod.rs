//! The harness that every function passes, on every device.
//!
//! A [`Case`] is one call with seeded random inputs and a plain reference. The harness compares the
//! function with the reference when assigning, when adding to pre-filled outputs and when working
//! in place. It checks backward functions against finite differences of the reference, and
//! compares any other device with the CPU. A NaN always fails.
//!
//! Cases register where their function is defined, with [`register_cases!`](crate::register_cases),
//! and tests call [`check_function`] for each name, or [`check_all`].

mod call;
pub(crate) mod case;
pub(crate) mod formula;
pub(crate) mod gradient;
mod random;
pub(crate) mod registry;
mod sparse;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use doppio_tensor::Device;

pub use case::Case;
#[doc(inline)]
pub use doppio_arity::Role;
pub use random::{distinct, integers, uniform, uniform_in};

use self::registry::cases;
use crate::functions;

/// Runs one function in every registered case that has it, as the forward or a backward function.
///
/// The inputs do not depend on what the thread checked before, so tests may run in any order.
pub fn check_function(device: Device, name: &str) -> Result<()> {
    thread_local! {
        static CASES: Vec<Case> = {
            random::restart();
            cases().collect()
        };
    }
    CASES.with(|cases| {
        let has_it = |case: &&Case| case.functions().any(|function| function == name);
        let cases = Vec::from_iter(cases.iter().filter(has_it));
        ensure!(!cases.is_empty(), "`{name}` has no test case");
        random::restart();
        cases.iter().try_for_each(|case| case.check_where(device, |function| function == name))
    })
}

/// Runs every registered case on `device`, skipping functions that the device lacks.
///
/// Fails, listing them all, if cases fail or a function that the device has is in no case.
pub fn check_all(device: Device) -> Result<()> {
    check_matching(device, |_| true)
}

/// Like [`check_all`], for the functions whose names `wanted` accepts.
pub fn check_matching(device: Device, wanted: impl Fn(&str) -> bool) -> Result<()> {
    let on_device = functions().filter(|function| function.devices().contains(&device.into()));
    let mut untested: BTreeSet<_> =
        on_device.map(|function| function.name()).filter(|name| wanted(name)).collect();
    let mut failures = Vec::new();
    for case in cases() {
        if case.functions().any(&wanted) {
            untested.retain(|name| !case.functions().any(|tested| tested == *name));
            failures.extend(case.check(device).err().map(|error| format!("{error:#}")));
        }
    }
    failures.extend(untested.iter().map(|name| format!("`{name}` has no test case")));
    ensure!(
        failures.is_empty(),
        "{} failures on {device}:\n{}",
        failures.len(),
        failures.join("\n")
    );
    Ok(())
}
