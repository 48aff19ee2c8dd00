//! What each fuzz target does with its input: parse it, and check that what loads can be written
//! and read again.
//!
//! The program's readers are compiled from their sources, so that no back end has to be built.

extern crate self as doppio;

mod files;
pub mod seeds;

use std::io::Cursor;
use std::sync::LazyLock;

use doppio_onnx_import::{Initializers, ModelDef};
use doppio_onnx_ops as _;
use doppio_proto::{BlobProto, Definition, NetDef, PlanDef, TensorProto, TensorProtos};
use doppio_storage::{DbCursor, DbType, DbWriter, Record};
use doppio_tensor as tensor;
use tempfile::NamedTempFile;

/// Leaves any large allocation to a fault, which libFuzzer then reports.
pub fn lower_limits() {
    tensor::MAX_TENSOR_BYTES.set(1 << 24).unwrap();
    // Past 100 levels, decoding takes another path.
    doppio_proto::MAX_MESSAGE_DEPTH.set(200).unwrap();
}

pub fn definition_binary(bytes: &[u8]) {
    NetDef::from_bytes(bytes).iter().for_each(check_net);
    PlanDef::from_binary(bytes).iter().for_each(check_round_trip);
    TensorProto::from_binary(bytes).iter().for_each(check_tensor);
}

pub fn definition_text(bytes: &[u8]) {
    NetDef::from_bytes(bytes).iter().for_each(check_net);
    let text = String::from_utf8_lossy(bytes);
    PlanDef::from_text(&text).iter().for_each(check_round_trip);
    TensorProto::from_text(&text).iter().for_each(check_tensor);
}

fn check_net(net: &NetDef) {
    check_round_trip(net);
    let arguments = net.all_ops().flat_map(|op| &op.arg);
    arguments.flat_map(|argument| &argument.t).for_each(check_tensor);
}

/// Compares text, in which a NaN equals itself.
fn check_round_trip<T: Definition>(definition: &T) {
    let text = definition.to_text();
    assert_eq!(T::from_text(&text).unwrap().to_text(), text);
    assert_eq!(T::from_binary(&definition.to_binary()).unwrap().to_text(), text);
}

fn check_tensor(stored: &TensorProto) {
    let Ok(tensor) = stored.to_tensor() else { return };
    assert_same(&TensorProto::from_tensor(&tensor).unwrap().to_tensor().unwrap(), &tensor);
}

fn assert_same(a: &tensor::Tensor, b: &tensor::Tensor) {
    assert_eq!((a.dtype(), a.shape(), a.bytes()), (b.dtype(), b.shape(), b.bytes()));
    assert!(a.bytes().is_some() || a == b);
}

static FILE: LazyLock<NamedTempFile> = LazyLock::new(|| NamedTempFile::new().unwrap());

pub fn minidb(bytes: &[u8]) {
    database(bytes, DbType::MiniDb);
}

pub fn lmdb(bytes: &[u8]) {
    database(bytes, DbType::Lmdb);
    // Appending is what hands the file to the C library.
    let mut writer = DbWriter::append(&*FILE, DbType::Lmdb);
    _ = writer.iter_mut().try_for_each(|writer| writer.put("record", [0; 100]));
    _ = writer.and_then(DbWriter::commit);
}

fn database(bytes: &[u8], db_type: DbType) {
    std::fs::write(&*FILE, bytes).unwrap();
    let Ok(mut cursor) = DbCursor::open(&*FILE, db_type) else { return };
    let records: Vec<Record> = cursor.by_ref().map_while(Result::ok).collect();
    for Record { value, .. } in &records {
        BlobProto::from_binary(value).iter().flat_map(|blob| &blob.tensor).for_each(check_tensor);
        TensorProtos::from_binary(value).iter().flat_map(|all| &all.protos).for_each(check_tensor);
    }
    cursor.rewind().unwrap();
    assert!(cursor.map_while(Result::ok).eq(records));
}

pub fn npy(bytes: &[u8]) {
    let Ok(tensor) = files::read_npy(bytes) else { return };
    assert_same(&files::read_npy(&files::write_npy(&tensor)).unwrap(), &tensor);
}

pub fn npz(bytes: &[u8]) {
    let Ok(tensors) = files::read_npz(bytes) else { return };
    let mut written = Cursor::new(Vec::new());
    // Two entries can come to one name, which the writer refuses.
    if files::write_npz(&mut written, &tensors).is_ok() {
        let again = files::read_npz(written.get_ref()).unwrap();
        assert_eq!(again.len(), tensors.len());
        again.iter().zip(&tensors).for_each(|((_, a), (_, b))| assert_same(a, b));
    }
}

pub fn idx(bytes: &[u8]) {
    fn check<const RANK: usize>(bytes: &[u8]) {
        if let Ok((shape, elements)) = files::idx::parse::<RANK>(bytes) {
            assert_eq!(shape.iter().product::<usize>(), elements.len());
        }
    }
    check::<1>(bytes);
    check::<3>(bytes);
}

pub fn onnx_read(bytes: &[u8]) {
    let Ok(model) = ModelDef::from_bytes(bytes, None) else { return };
    assert!(model.operator_counts().values().sum::<usize>() >= model.graph.nodes.len());
    _ = model.check_operators();
}

pub fn onnx_import(bytes: &[u8]) {
    let Ok(model) = ModelDef::from_bytes(bytes, None) else { return };
    for initializers in [Initializers::Fixed, Initializers::Overridable] {
        if let Ok(graph) = model.import(initializers) {
            graph.check().unwrap();
        }
    }
}
