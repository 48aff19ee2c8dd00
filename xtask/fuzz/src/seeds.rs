//! Valid files for the fuzzer to start from.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use anyhow::Result;
use doppio_proto::{
    BlobProto, Definition, ExecutionStep, NetDef, OperatorDef, PlanDef, TensorProto, TensorProtos,
};
use doppio_storage::{DbType, DbWriter};
use doppio_tensor::{DType, Tensor};

use crate::files;

const XOR_ONNX: &[u8] = include_bytes!("../../../docs/examples/xor.onnx");

/// Fills one folder in `corpus` for each target.
pub fn write(corpus: &Path) -> Result<()> {
    let tensors = DType::ALL.iter().map(|&dtype| Tensor::zeros(dtype, &[2, 3]));
    let tensors = tensors.collect::<Result<Vec<_>>>()?;
    let stored = Vec::from_iter(tensors.iter().flat_map(TensorProto::from_tensor));
    let (binary, text) = definitions(&stored)?.into_iter().unzip();
    let seeds: [(_, Vec<_>); _] = [
        ("definition_binary", binary),
        ("definition_text", text),
        ("minidb", databases(DbType::MiniDb, &stored)?),
        ("lmdb", databases(DbType::Lmdb, &stored)?),
        ("npy", tensors.iter().flat_map(arrays).collect()),
        ("npz", archives(&tensors[1])?),
        ("onnx_read", vec![XOR_ONNX.to_vec()]),
        ("onnx_import", vec![XOR_ONNX.to_vec()]),
        ("idx", vec![idx(&[2]), idx(&[2, 3, 1])]),
    ];
    for (target, files) in seeds {
        fs::create_dir_all(corpus.join(target))?;
        for (number, bytes) in files.iter().enumerate() {
            fs::write(corpus.join(target).join(format!("seed-{number}")), bytes)?;
        }
    }
    Ok(())
}

fn definitions(tensors: &[TensorProto]) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    fn both(definition: &impl Definition) -> (Vec<u8>, Vec<u8>) {
        (definition.to_binary(), definition.to_text().into_bytes())
    }
    let net = NetDef::from_text(include_str!("../../../docs/examples/xor_init.pbtxt"))?;
    let plan = PlanDef::from_text(include_str!("../../../docs/examples/sum_plan.pbtxt"))?;
    let nesting = OperatorDef::new("If", ["a"], ["b"]).with_arg("net", net.clone());
    let nesting = NetDef::new("outer").with_op(nesting.with_arg("t", tensors[0].clone()));
    let wrap = |inner, _| ExecutionStep::default().with_substep(inner);
    let deep = PlanDef::default().with_step((0..100).fold(ExecutionStep::default(), wrap));
    let nets = [both(&net), both(&plan), both(&nesting), both(&deep)];
    Ok(tensors.iter().map(both).chain(nets).collect())
}

/// With long keys, an LMDB gets a branch page.
fn databases(db_type: DbType, tensors: &[TensorProto]) -> Result<Vec<Vec<u8>>> {
    let database = |key_length: usize| {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("db");
        let mut writer = DbWriter::create(&path, db_type)?;
        for (index, tensor) in tensors.iter().enumerate() {
            let key = format!("{index:0key_length$}");
            writer.put(key, BlobProto::from(tensor.clone()).to_binary())?;
        }
        writer.put("record", TensorProtos::new(tensors.to_vec()).to_binary())?;
        writer.put("overflowing", vec![0; 6 * key_length])?;
        writer.commit()?;
        Ok(fs::read(if path.is_dir() { path.join("data.mdb") } else { path })?)
    };
    [2, 400].map(database).into_iter().collect()
}

/// The array as it is written, and in Fortran order and big-endian.
fn arrays(tensor: &Tensor) -> [Vec<u8>; 2] {
    let plain = files::write_npy(tensor);
    let rest = String::from_utf8_lossy(&plain[10..]).replace("False", "True ").replace('<', ">");
    [[&plain[..10], rest.as_bytes()].concat(), plain]
}

fn archives(tensor: &Tensor) -> Result<Vec<Vec<u8>>> {
    let mut stored = Cursor::new(Vec::new());
    files::write_npz(&mut stored, &["a", "b"].map(|name| (name.into(), tensor.clone())).into())?;
    let compressed = include_bytes!("../../../crates/cli/tests/it/awkward.npz");
    Ok(vec![stored.into_inner(), compressed.to_vec()])
}

fn idx(shape: &[u8]) -> Vec<u8> {
    let sizes = shape.iter().flat_map(|&size| [0, 0, 0, size]);
    [0, 0, 8, shape.len() as u8].into_iter().chain(sizes).chain(0..shape.iter().product()).collect()
}
