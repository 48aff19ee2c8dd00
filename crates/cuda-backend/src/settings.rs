//! The switches in the environment. Each is read once, when it first matters.

use std::env;

use doppio_process::sync::LazyLock;

/// Whether products and convolutions may round their operands to 10 bits of fraction.
pub(crate) static ALLOWS_TF32: LazyLock<bool> = LazyLock::new(|| has_value("DOPPIO_TF32", "1"));
pub(crate) static USES_CUDNN: LazyLock<bool> = LazyLock::new(|| !has_value("DOPPIO_CUDNN", "0"));
pub(crate) static USES_GRAPHS: LazyLock<bool> =
    LazyLock::new(|| !has_value("DOPPIO_CUDA_GRAPHS", "0"));

fn has_value(variable: &str, value: &str) -> bool {
    env::var_os(variable).is_some_and(|found| found == value)
}
