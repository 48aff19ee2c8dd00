//! The ways in which a file can hold a model, and can fail to.

use std::fs;
use std::path::Path;

use anyhow::Result;
use doppio_onnx::__private::dtype_code;
use doppio_onnx::__private::proto::*;
use doppio_onnx::Model;
use doppio_tensor::{DType, Tensor, f16};
use prost::Message;

use crate::support::*;

/// A model whose output is this initializer, as `float32`.
fn giving(initializer: TensorProto) -> ModelProto {
    let mut graph = graph("", [node("y = Cast(w)").with("to", DType::F32)], "y");
    graph.initializer.push(TensorProto { name: "w".into(), ..initializer });
    model(21, graph)
}

fn blank(dtype: DType, dims: &[i64]) -> TensorProto {
    TensorProto { data_type: dtype_code(dtype), dims: dims.into(), ..Default::default() }
}

fn external(location: &str, offset: usize) -> ModelProto {
    let entry = |(key, value): (&str, String)| StringStringEntryProto {
        key: key.into(),
        value: value.into(),
    };
    let external_data =
        [("location", location.into()), ("offset", offset.to_string())].map(entry).into();
    giving(TensorProto { external_data, data_location: 1, ..blank(DType::F32, &[2]) })
}

fn run_file(path: &Path, model: &ModelProto) -> Result<Vec<Tensor>> {
    fs::write(path, model.encode_to_vec())?;
    let predictor = Model::open(path)?.into_predictor()?;
    fs::write(path, "The file may be replaced once it is read.")?;
    predictor.run(&[])
}

#[test]
fn elements_are_read_from_each_field_and_packing() {
    let half = |value: f32| i32::from(f16::from_f32(value).to_bits());
    let raw = |dtype, bytes: &[u8]| TensorProto {
        raw_data: Some(bytes.to_vec().into()),
        ..blank(dtype, &[3])
    };
    let listed =
        |dtype, numbers: &[i32]| TensorProto { int32_data: numbers.into(), ..blank(dtype, &[3]) };
    let cases = [
        TensorProto { float_data: vec![1.0, -2.0, 0.0], ..blank(DType::F32, &[3]) },
        TensorProto { double_data: vec![1.0, -2.0, 0.0], ..blank(DType::F64, &[3]) },
        TensorProto { int64_data: vec![1, -2, 0], ..blank(DType::I64, &[3]) },
        listed(DType::I8, &[1, -2, 0]),
        listed(DType::F16, &[1.0, -2.0, 0.0].map(half)),
        listed(DType::I4, &[0xE1, 0]),
        listed(DType::F6E2M3, &[0b00_1000, 0b11_0000, 0]),
        raw(DType::I4, &[0xE1, 0]),
        raw(DType::I2, &[0b00_10_01]),
        raw(DType::F6E2M3, &[0b00_1000, 0b1100, 0]),
    ];
    let folder = tempfile::tempdir().unwrap();
    for case in cases {
        let found = run_file(&folder.path().join("model.onnx"), &giving(case.clone())).unwrap();
        assert_eq!(found, [vector(&[1.0f32, -2.0, 0.0])], "{case:?}");
    }
}

#[test]
fn a_sparse_initializer_has_positions_or_indices() {
    let sparse = |indices: Tensor| {
        let mut graph = graph("", [], "w");
        graph.sparse_initializer.push(SparseTensorProto {
            values: Some(stored("w", &vector(&[5, 7]))),
            indices: Some(stored("", &indices)),
            dims: vec![2, 2],
        });
        load(&model(21, graph)).and_then(|predictor| predictor.run(&[]))
    };
    for indices in [vector(&[1i64, 2]), tensor(&[2, 2], &[0i64, 1, 1, 0])] {
        assert_eq!(sparse(indices).unwrap(), [tensor(&[2, 2], &[0, 5, 7, 0])]);
    }
    assert!(refusal(sparse(vector(&[1i64, 4]))).contains("[4] is outside [4]"));
}

#[test]
fn external_data_is_read_only_from_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    fs::create_dir(&folder).unwrap();
    let values = vector(&[1.0f32, 2.0]);
    let outside = root.path().join("outside");
    for path in [&folder.join("weights"), &outside] {
        fs::write(path, [&[0], values.bytes().unwrap()].concat()).unwrap();
    }
    std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();

    let run =
        |location: &str, offset| run_file(&folder.join("model.onnx"), &external(location, offset));
    assert_eq!(run("./weights", 1).unwrap(), [values]);
    let cases = [
        ("../outside", 1, "must lie in the model's folder"),
        (outside.to_str().unwrap(), 1, "must lie in the model's folder"),
        ("link", 1, "must lie in the model's folder"),
        ("absent", 1, "initializer `w`: external data `absent`: No such file"),
        ("weights", 2, "8 bytes from byte 2 are needed, but the file has 9"),
        ("weights", usize::MAX, "but the file has 9"),
    ];
    for (location, offset, expected) in cases {
        let error = refusal(run(location, offset));
        assert!(error.contains(expected), "{error}");
    }
    assert!(refusal(load(&external("weights", 1))).contains("has no folder"));
}

#[test]
fn a_cache_may_link_a_model_and_its_data_to_one_store() {
    let store = tempfile::tempdir().unwrap();
    let snapshot = tempfile::tempdir().unwrap();
    for (name, contents) in
        [("model.onnx", external("weights", 0).encode_to_vec()), ("weights", vec![0; 8])]
    {
        let stored = store.path().join(format!("{name}.blob"));
        fs::write(&stored, contents).unwrap();
        std::os::unix::fs::symlink(stored, snapshot.path().join(name)).unwrap();
    }
    let model = Model::open(snapshot.path().join("model.onnx")).unwrap();
    assert_eq!(model.into_predictor().unwrap().run(&[]).unwrap(), [vector(&[0.0f32; 2])]);
}

#[test]
fn a_store_may_spread_its_files_by_hash_but_lends_no_other_file() {
    let store = tempfile::tempdir().unwrap();
    let snapshot = tempfile::tempdir().unwrap();
    let put = |name: &str, stored: String, contents: &[u8]| {
        let folder = store.path().join(&stored[..2]);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join(&stored), contents).unwrap();
        std::os::unix::fs::symlink(folder.join(stored), snapshot.path().join(name)).unwrap();
    };
    put("weights", "b2".repeat(32), &[0; 8]);
    put("other", "c3.txt".into(), &[0; 8]);
    put("good.onnx", "a1".repeat(32), &external("weights", 0).encode_to_vec());
    put("bad.onnx", "d4".repeat(32), &external("other", 0).encode_to_vec());
    assert!(Model::open(snapshot.path().join("good.onnx")).is_ok());
    assert!(refusal(Model::open(snapshot.path().join("bad.onnx"))).contains("must lie in"));
}

#[test]
fn what_is_no_valid_model_is_refused_with_its_cause() {
    let of = |lines: &[&str]| {
        model(21, graph("x", Vec::from_iter(lines.iter().copied().map(node)), "y")).encode_to_vec()
    };
    let cases = [
        (Vec::new(), "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html>Sign in</html>".into(), "an HTML page"),
        (b"\x1f\x8b\x08\0\0\0\0\0".into(), "compressed with gzip"),
        (b"PK\x03\x04\x14\0".into(), "a zip archive"),
        (of(&["y = Relu(b)", "a = Relu(b)", "b = Relu(a)"]), "a cycle through node `b` (Relu)"),
        (of(&["y = Relu(x)", "y = Tanh(x)"]), "`y` is defined twice"),
        (of(&["y = Identity(z)"]), "`z` is no input, initializer or output"),
        (of(&["y = Relu(x, x)"]), "node `y` (Relu): wrong number of inputs"),
        (of(&["y, z = Identity(x)"]), "expected at most 1 outputs"),
        (of(&["y = other.Relu(x)"]), "the domain `other`, for which the model has no opset"),
        (giving(blank(DType::F32, &[1 << 20, 1 << 20])).encode_to_vec(), "bytes, but has 0"),
        (giving(blank(DType::F32, &[1 << 40, 1 << 40])).encode_to_vec(), "too many elements"),
        (giving(blank(DType::F32, &[-1])).encode_to_vec(), "negative size"),
    ];
    for (bytes, expected) in cases {
        let error = refusal(Model::from_bytes(&bytes).and_then(Model::into_predictor));
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_file_that_ends_within_its_graph_is_truncated() {
    let mut whole = giving(stored("w", &vector(&[1.0f32; 4])));
    whole.opset_import.truncate(1);
    let bytes = whole.encode_to_vec();
    for len in 1..bytes.len() {
        assert!(refusal(Model::from_bytes(&bytes[..len])).contains("truncated"), "{len}");
    }
}

#[test]
fn one_error_lists_every_missing_operator_whatever_the_ir_version() {
    let branch = graph("", [node("b = test.Inner(x)")], "b");
    let nodes =
        [node("a = Outer(x)"), node("y = If(a)").with("then_branch", branch), node("c = Outer(x)")];
    assert_eq!(
        refusal(load(&model(21, graph("x", nodes, "y")))),
        "unsupported operators: Outer (ai.onnx, version 21), Inner (test, version 1)"
    );
    let identity = |opset| ModelProto {
        ir_version: 99,
        ..model(opset, graph("x", [node("y = Identity(x)")], "y"))
    };
    assert!(load(&identity(29)).is_ok());
    assert!(refusal(load(&identity(99))).contains("Identity (ai.onnx, version 99; the newest"));
}
