//! What text files from older versions of Caffe2 contain.

use crate::DeviceTypeProto;
use crate::schema::{Field, Schema};

/// The field that used to be called `name`.
pub(super) fn renamed_field(schema: &Schema, name: &[u8]) -> Option<&'static Field> {
    match (schema.name, name) {
        ("DeviceOption", b"cuda_gpu_id" | b"hip_gpu_id") => schema.field_named(b"device_id"),
        _ => None,
    }
}

/// Whether `name` is a field that was removed, and means nothing now.
pub(super) fn is_removed_field(schema: &Schema, name: &[u8]) -> bool {
    matches!((schema.name, name), ("TensorProto", b"storage_type") | ("OperatorDef", b"uuid"))
}

/// The value of `word` in a field that used to be an enum, as in `device_type: CUDA`.
pub(super) fn enum_value(field: &Field, word: &str) -> Option<i32> {
    let name = format!("PROTO_{}", word.trim_start_matches("PROTO_"));
    DeviceTypeProto::from_str_name(&name).filter(|_| field.name == "device_type").map(i32::from)
}
