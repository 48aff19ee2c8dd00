//! The environment variables that the kernels read. An invalid one counts as not set.

use std::env;

const INSTRUCTION_SETS: [&str; 4] = ["avx512", "avx2", "neon", "portable"];

/// Says what is wrong with the variables, for a program to report as it starts.
pub fn check_environment() -> Result<(), String> {
    threads().and(instruction_set()).map(drop)
}

pub(crate) fn threads() -> Result<Option<usize>, String> {
    read("DOPPIO_NUM_THREADS", "a whole number", |text| text.parse().ok())
}

pub(crate) fn instruction_set() -> Result<Option<&'static str>, String> {
    let expected = format!("one of {}", INSTRUCTION_SETS.join(", "));
    read("DOPPIO_SIMD", &expected, |text| INSTRUCTION_SETS.into_iter().find(|&name| name == text))
}

fn read<T>(name: &str, expected: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>, String> {
    let value = env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => Ok(None),
        text => parse(text)
            .map(Some)
            .ok_or_else(|| format!("{name}: expected {expected}, found `{text}`")),
    }
}
