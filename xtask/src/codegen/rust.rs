//! The Rust bindings: prost's messages, and the tables that the text format reads.

use std::fmt::Write;

use anyhow::{Result, ensure};
use prost_build::{Config, Module};
use protox::prost_reflect::{FileDescriptor, Kind};

use super::NOTICE;

pub(super) fn messages(proto: &FileDescriptor) -> Result<String> {
    generate(proto, Config::new().type_attribute(".", "#[non_exhaustive]"))
}

/// A tensor's raw data stays a slice of the file.
pub(super) fn onnx_messages(proto: &FileDescriptor) -> Result<String> {
    generate(proto, Config::new().bytes(["raw_data"]))
}

fn generate(proto: &FileDescriptor, config: &mut Config) -> Result<String> {
    let module = Module::from_protobuf_package_name(proto.package_name());
    let request = vec![(module, proto.file_descriptor_proto().clone())];
    let code: String = config.generate(request)?.into_values().collect();
    let code: String =
        code.split_inclusive('\n').filter(|line| !line.contains("@generated")).collect();
    Ok(format!("// {NOTICE}\n\n{code}"))
}

pub(super) fn schemas(proto: &FileDescriptor) -> Result<String> {
    let mut out = format!("// {NOTICE}\n\n");
    writeln!(out, "use crate::schema::{{Described, Field, Kind, Schema}};")?;
    for message in proto.parent_pool().all_messages() {
        let (name, table) = (message.name(), message.name().to_uppercase());
        writeln!(out, "\nstatic {table}: Schema = Schema {{ name: {name:?}, fields: &[")?;
        for field in message.fields() {
            ensure!(field.number() < 64, "the text parser keeps one bit for each field number");
            let constructor = if field.is_list() { "repeated" } else { "single" };
            let (name, number, kind) = (field.name(), field.number(), kind(&field.kind()));
            writeln!(out, "    Field::{constructor}({name:?}, {number}, Kind::{kind}),")?;
        }
        writeln!(out, "] }};")?;
        if message.parent_message().is_none() {
            // prost lowers the case of acronyms.
            let name = name.replace("AOT", "Aot").replace("DB", "Db");
            writeln!(out, "impl Described for crate::{name} {{")?;
            writeln!(out, "    const SCHEMA: &'static Schema = &{table};\n}}")?;
        }
    }
    Ok(out)
}

fn kind(kind: &Kind) -> String {
    match kind {
        Kind::Message(message) => format!("Message(&{})", message.name().to_uppercase()),
        Kind::Enum(values) => {
            let values: Vec<_> =
                values.values().map(|v| (v.name().to_owned(), v.number())).collect();
            format!("Enum(&{values:?})")
        }
        scalar => {
            let name = format!("{scalar:?}");
            name[..1].to_uppercase() + &name[1..]
        }
    }
}
