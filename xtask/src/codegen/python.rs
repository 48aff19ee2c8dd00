//! The Python bindings and their type stubs.
//!
//! protoc's output works only with protobuf runtimes at least as new as that protoc. This module
//! uses only calls that every runtime since 3.19 has.

use std::fmt::Write;

use anyhow::Result;
use prost::Message;
use protox::prost_reflect::{
    EnumDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor,
};

use super::NOTICE;

const MODULE_HEADER: &str = r#""""Caffe2's definitions of operators, nets, plans and stored tensors."""

from google.protobuf import descriptor_pool as _descriptor_pool

from doppio.caffe2.proto._classes import define as _define

# A pool of its own lets other bindings of the same messages live in the same process.
_pool = _descriptor_pool.DescriptorPool()
"#;

const STUB_IMPORTS: &str = "
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from google.protobuf.internal.containers import RepeatedScalarFieldContainer
from google.protobuf.message import Message

DESCRIPTOR: FileDescriptor
";

fn header() -> String {
    format!("# {NOTICE}\n# ruff: noqa\n# fmt: off\n")
}

/// Scripts spell `PROTO_CPU` as `CPU`, and so on.
fn device_aliases(proto: &FileDescriptor) -> Vec<(String, i32)> {
    let mut aliases = Vec::new();
    for values in proto.enums() {
        for value in values.values() {
            let alias = value.name().strip_prefix("PROTO_");
            aliases.extend(alias.map(|alias| (alias.to_owned(), value.number())));
        }
    }
    aliases
}

/// What the `.proto` file says above a message, on one line.
fn comment(message: &MessageDescriptor) -> String {
    let file = message.parent_file_descriptor_proto();
    let mut locations = file.source_code_info.iter().flat_map(|info| &info.location);
    let location = locations.find(|location| location.path == message.path());
    let text = location.map_or("", |location| location.leading_comments());
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub(super) fn module(proto: &FileDescriptor) -> Result<String> {
    let mut descriptor = proto.file_descriptor_proto().clone();
    descriptor.name = Some("doppio/proto/caffe2.proto".to_owned());
    descriptor.source_code_info = None;

    let mut out = header() + MODULE_HEADER;
    writeln!(out, "DESCRIPTOR = _pool.AddSerializedFile(")?;
    for line in descriptor.encode_to_vec().chunks(40) {
        writeln!(out, "    b\"{}\"", line.escape_ascii())?;
    }
    writeln!(out, ")\n_define(DESCRIPTOR, globals(), {{")?;
    for message in proto.parent_pool().all_messages() {
        writeln!(out, "    {:?}: {:?},", message.name(), comment(&message))?;
    }
    writeln!(out, "}})\n")?;
    for (alias, number) in device_aliases(proto) {
        writeln!(out, "{alias} = {number}")?;
    }
    Ok(out)
}

pub(super) fn stubs(proto: &FileDescriptor) -> Result<String> {
    let mut out = header() + STUB_IMPORTS;
    for values in proto.enums() {
        out += &enum_stub(&values, "Any", "int")?;
    }
    for (alias, _) in device_aliases(proto) {
        writeln!(out, "{alias}: int")?;
    }
    for message in proto.messages() {
        write!(out, "\n{}", message_stub(&message)?)?;
    }
    Ok(out)
}

fn enum_stub(values: &EnumDescriptor, wrapper_type: &str, value_type: &str) -> Result<String> {
    let mut out = format!("{}: {wrapper_type}\n", values.name());
    for value in values.values() {
        writeln!(out, "{}: {value_type}", value.name())?;
    }
    Ok(out)
}

fn message_stub(message: &MessageDescriptor) -> Result<String> {
    let mut body = format!("\"\"{:?}\"\"\n", comment(message));
    for values in message.child_enums() {
        body += &enum_stub(&values, "ClassVar[Any]", "ClassVar[int]")?;
    }
    for child in message.child_messages() {
        body += &message_stub(&child)?;
    }
    for field in message.fields() {
        writeln!(body, "{}: {}", field.name(), attribute_type(&field))?;
    }
    writeln!(body, "def __init__(\n    self,\n    *,")?;
    for field in message.fields() {
        writeln!(body, "    {}: {} | None = ...,", field.name(), parameter_type(&field))?;
    }
    writeln!(body, ") -> None: ...")?;

    let mut out = format!("class {}(Message):\n", message.name());
    for line in body.lines() {
        writeln!(out, "    {line}")?;
    }
    Ok(out)
}

fn element_type(kind: &Kind) -> &str {
    match kind {
        Kind::Message(message) => message.full_name().trim_start_matches("caffe2."),
        Kind::Float | Kind::Double => "float",
        Kind::Bool => "bool",
        Kind::String => "str",
        Kind::Bytes => "bytes",
        _ => "int",
    }
}

fn attribute_type(field: &FieldDescriptor) -> String {
    let kind = field.kind();
    let element = element_type(&kind);
    match kind {
        _ if !field.is_list() => element.to_owned(),
        Kind::Message(_) => format!("RepeatedCompositeFieldContainer[{element}]"),
        _ => format!("RepeatedScalarFieldContainer[{element}]"),
    }
}

fn parameter_type(field: &FieldDescriptor) -> String {
    let kind = field.kind();
    let mut element = element_type(&kind).to_owned();
    if kind.as_message().is_some() {
        element += " | Mapping[str, Any]";
    }
    if field.is_list() { format!("Iterable[{element}]") } else { element }
}
