//! Holds every function against its registered cases, in a test that has the function's name.
//!
//! `cargo test -p doppio-cpu-backend --test functions Conv` runs those whose names contain `Conv`.

use std::process::ExitCode;

use doppio_cpu_backend as _;
use doppio_function_registry::functions;
use doppio_function_registry::testing::check_function;
use doppio_tensor::Device;
use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let tests = functions().map(|function| {
        Trial::test(function.name(), || {
            check_function(Device::Cpu, function.name())
                .map_err(|error| format!("{error:#}").into())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), tests.collect()).exit_code()
}
