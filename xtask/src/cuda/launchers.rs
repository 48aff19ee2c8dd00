//! Rust's side of the CUDA kernels, written from their sources so that the two cannot disagree.
//!
//! Each `KERNEL(name, parameters)` becomes a function with typed parameters, and each
//! `enum class Name : Index` becomes an enum with the same variants.

use std::fmt::Write;

/// The macros that define kernels, and what each gives one of its `count` items.
const KERNEL_MACROS: [(&str, &str); 2] = [("\nKERNEL(", "Thread"), ("\nWARP_KERNEL(", "Warp")];

const LAUNCHERS_HEADER: &str = "
use anyhow::Result;

use super::enums::*;
use crate::array::Array;
use crate::launch::{Kernel, Unit};
use crate::pack::Index;
use crate::parameters::*;
use crate::stream::Work;
";

/// The text of the module of enums. `source` is all of the kernels' files.
pub(crate) fn enums(source: &str) -> String {
    let mut module = String::from("\nuse crate::pack::{Packed, Parameter};\n");
    for definition in definitions(source, "\nenum class ", '}') {
        let (name, variants) =
            definition.split_once(" : Index {").expect("an enum of the kernels is an `Index`");
        let variants = list(variants).collect::<Vec<_>>().join(", ");
        _ = write!(
            module,
            "
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum {name} {{ {variants} }}

impl Parameter for {name} {{
    fn pack(&self, into: &mut Packed) {{
        (*self as i64).pack(into);
    }}
}}
"
        );
    }
    module
}

/// The text of the module of functions that launch kernels.
pub(crate) fn launchers(source: &str) -> String {
    let mut module = String::from(LAUNCHERS_HEADER);
    for (opening, unit) in KERNEL_MACROS {
        for definition in definitions(source, opening, ')') {
            module += &launcher(definition, unit);
        }
    }
    module
}

fn launcher(definition: &str, unit: &str) -> String {
    let mut items = list(definition);
    let kernel = items.next().expect("a kernel has a name");
    let mut declared = Vec::new();
    let mut passed = Vec::new();
    for parameter in items {
        let (cuda_type, name) = parameter.rsplit_once(' ').expect("a parameter has a type");
        let name = if name == "type" { "r#type" } else { name };
        let rust_type = rust_type(cuda_type);
        declared.push(format!("{name}: {rust_type}"));
        passed.push(if rust_type.starts_with('&') { name.to_owned() } else { format!("&{name}") });
    }
    let declared = declared.join(", ");
    let passed = passed.join(", ");
    format!(
        "
pub(crate) fn {kernel}(work: &Work, count: usize, {declared}) -> Result<()> {{
    static KERNEL: Kernel = Kernel::new(c\"{kernel}\", Unit::{unit});
    // SAFETY: these are the parameters in the kernel's source.
    unsafe {{ KERNEL.launch(work, count, &[{passed}]) }}
}}
"
    )
}

/// Enums and structures have the same name on both sides.
fn rust_type(cuda_type: &str) -> &str {
    match cuda_type {
        "float" => "f32",
        "double" => "f64",
        "Index" => "impl Index",
        "Window" => "&Window",
        "Floats" | "Bytes" => "Array",
        array if array.starts_with("Array<") => "Array",
        other => other,
    }
}

/// The text from each `opening` to the next `closing`.
fn definitions<'a>(
    source: &'a str,
    opening: &'a str,
    closing: char,
) -> impl Iterator<Item = &'a str> {
    source.split(opening).skip(1).filter_map(move |rest| rest.split(closing).next())
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}
