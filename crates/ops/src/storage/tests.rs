//! The storage operators together, on real files.

use std::fs;
use std::path::Path;

use anyhow::Result;
use doppio_net::WorkspaceExt;
use doppio_proto::{
    Definition, NetDef, OperatorDef, SerializationOptions, TensorProto, TensorProtos,
};
use doppio_tensor::{ByteString, DType, Tensor};
use doppio_workspace::Workspace;
use tempfile::TempDir;

use super::*;
use crate::testing::{assert_fails, tensor};

const NONE: [&str; 0] = [];

fn workspace() -> (Workspace, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Workspace::with_root_folder(folder.path()), folder)
}

fn save_op(blobs: &[&str], db: &str) -> OperatorDef {
    OperatorDef::new("Save", blobs, NONE).with_arg("db", db)
}

fn load_op(blobs: &[&str], db: &str) -> OperatorDef {
    OperatorDef::new("Load", NONE, blobs).with_arg("db", db)
}

/// A database whose record `i` holds the image `[i, -i]` and the label `i`.
fn training_data(path: &Path, db_type: DbType, count: i32) -> Result<OperatorDef> {
    let mut writer = DbWriter::create(path, db_type)?;
    for i in 0..count {
        let fields = [tensor(&[2], [i as f32, -i as f32]), Tensor::scalar(i)];
        let protos = fields.iter().map(TensorProto::from_tensor).collect::<Result<Vec<_>>>()?;
        writer.put(format!("{i:03}"), TensorProtos::new(protos).to_binary())?;
    }
    writer.commit()?;
    let create = OperatorDef::new("CreateDB", NONE, ["reader"]);
    Ok(create.with_arg("db", path.to_str().unwrap()).with_arg("db_type", db_type.to_string()))
}

fn input_op(batch_size: usize) -> OperatorDef {
    OperatorDef::new("TensorProtosDBInput", ["reader"], ["image", "label"])
        .with_arg("batch_size", batch_size)
}

#[test]
fn chunked_blobs_come_back_from_both_formats() -> Result<()> {
    let tensors = [
        ("many", tensor(&[5, 5], (0..25).collect::<Vec<i64>>())),
        ("empty", Tensor::zeros(DType::F16, &[0, 3])?),
        ("words", tensor(&[3], [b"a".to_vec(), vec![], vec![255]])),
    ];
    for db_type in ["minidb", "lmdb"] {
        let (saved, folder) = workspace();
        tensors.iter().for_each(|(name, tensor)| saved.feed(name, tensor.clone()));
        saved.create_blob("text").write().set(ByteString::from("hi"));
        let save = save_op(&["many", "empty", "words", "text"], "db");
        saved.run_operator_once(&save.with_arg("db_type", db_type).with_arg("chunk_size", 2))?;

        let loaded = Workspace::with_root_folder(folder.path());
        loaded.run_operator_once(&load_op(&[], "db").with_arg("load_all", true))?;
        for (name, tensor) in &tensors {
            assert_eq!(&loaded.fetch(name)?, tensor);
        }
        assert_eq!(loaded.blob("text")?.read().get::<ByteString>()?, b"hi");
    }
    Ok(())
}

#[test]
fn a_chunk_size_of_zero_keeps_a_tensor_whole() -> Result<()> {
    let (workspace, folder) = workspace();
    workspace.feed("x", Tensor::zeros(DType::U8, &[1_000_001])?);
    let stored_bytes = |chunk_size: i64| {
        workspace.run_operator_once(&save_op(&["x"], "db").with_arg("chunk_size", chunk_size))?;
        anyhow::Ok(fs::metadata(folder.path().join("db"))?.len())
    };
    assert_eq!(stored_bytes(0)?, stored_bytes(2_000_000)?);
    assert_eq!(stored_bytes(-1)?, stored_bytes(1_000_000)?);
    assert!(stored_bytes(0)? < stored_bytes(-1)?);
    Ok(())
}

/// The bytes are those that Caffe2 1.10 writes for `x = int32[3]` with a `chunk_size` of 2.
#[test]
fn a_checkpoint_of_caffe2_loads() -> Result<()> {
    let (workspace, folder) = workspace();
    let bytes = b"\x04\0\0\0\x21\0\0\0x\x23\x25\x31\x0a\x01x\x12\x06Tensor\
        \x1a\x14\x08\x03\x10\x02\x22\x01\x09\x3a\x01xB\x02\x08\0Z\x04\x08\x02\x10\x03\x04\
        \0\0\0\x22\0\0\0x\x23\x25\x30\x0a\x01x\x12\x06Tensor\x1a\
        \x15\x08\x03\x10\x02\x22\x02\x07\x08\x3a\x01xB\x02\x08\0Z\x04\x08\0\x10\x02";
    fs::write(folder.path().join("db"), bytes)?;
    workspace.run_operator_once(&load_op(&["x"], "db"))?;
    assert_eq!(workspace.fetch("x")?, tensor(&[3], [7, 8, 9]));
    Ok(())
}

#[test]
fn names_can_change_on_the_way_out_and_in() -> Result<()> {
    let (workspace, _folder) = workspace();
    workspace.feed("gpu_0/fc/w", Tensor::scalar(1));
    let run = |op: OperatorDef| workspace.run_operator_once(&op);
    run(save_op(&["gpu_0/fc/w"], "a").with_arg("strip_prefix", "0/"))?;
    run(save_op(&["gpu_0/fc/w"], "b").with_arg("blob_name_overrides", ["v"]))?;
    run(load_op(&["new/w"], "a").with_arg("strip_prefix", "/").with_arg("add_prefix", "new/"))?;
    let from_both = load_op(&["p", "q", "absent"], "").with_arg("dbs", ["a", "b"]);
    let from_both = from_both.with_arg("source_blob_names", ["v", "fc/w", "x"]);
    run(from_both.with_arg("allow_incomplete", true))?;
    assert_eq!(workspace.blob_names(), ["gpu_0/fc/w", "new/w", "p", "q"]);
    assert_eq!(workspace.fetch("q")?, Tensor::scalar(1));
    Ok(())
}

#[test]
fn options_choose_bfloat16_by_name() -> Result<()> {
    let (workspace, _folder) = workspace();
    for name in ["w", "w2"] {
        workspace.feed(name, Tensor::scalar(1.005_f32));
    }
    let rule = "options { blob_name_regex: '[a-z]' float_format: FLOAT_BFLOAT16 }";
    let options = SerializationOptions::from_text(rule)?.to_binary();
    workspace.run_operator_once(&save_op(&["w", "w2"], "db").with_arg("options", options))?;
    workspace.run_operator_once(&load_op(&["w", "w2"], "db"))?;
    assert_eq!(workspace.fetch("w")?, Tensor::scalar(1.0 + 1.0 / 128.0_f32));
    assert_eq!(workspace.fetch("w2")?, Tensor::scalar(1.005_f32));
    Ok(())
}

#[test]
fn a_load_that_fails_at_any_byte_changes_no_blob() -> Result<()> {
    let (workspace, folder) = workspace();
    let feed_all = |value| ["a", "b"].map(|name| workspace.feed(name, tensor(&[3], [value; 3])));
    feed_all(1);
    workspace.run_operator_once(&save_op(&["a", "b"], "db").with_arg("chunk_size", 2))?;
    feed_all(2);
    let path = folder.path().join("db");
    let whole = fs::read(&path)?;
    for length in 0..whole.len() {
        fs::write(&path, &whole[..length])?;
        assert!(workspace.run_operator_once(&load_op(&["a", "b"], "db")).is_err());
        assert_eq!(workspace.fetch("a")?, tensor(&[3], [2; 3]));
    }
    fs::write(&path, whole.repeat(2))?;
    assert_fails(&workspace, &load_op(&["a"], "db"), "stored twice");
    Ok(())
}

#[test]
fn a_save_that_fails_leaves_the_old_checkpoint() -> Result<()> {
    for db_type in [DbType::MiniDb, DbType::Lmdb] {
        let (workspace, folder) = workspace();
        let path = folder.path().join("db");
        workspace.feed("a", Tensor::scalar(1));
        save(&workspace, ["a"], &path, db_type)?;
        workspace.feed("a", Tensor::scalar(2));
        workspace.create_blob("odd").write().set(1.5_f32);
        assert_fails(
            &workspace,
            &save_op(&["a", "odd"], "db"),
            "`odd`: it holds f32, which cannot",
        );
        load(&workspace, &path, db_type)?;
        assert_eq!(workspace.fetch("a")?, Tensor::scalar(1));
    }
    Ok(())
}

#[test]
fn checkpoints_are_written_every_so_often() -> Result<()> {
    let (workspace, _folder) = workspace();
    let checkpoint = OperatorDef::new("Checkpoint", ["iteration"], NONE);
    let checkpoint = checkpoint.with_arg("db", "at_%02d").with_arg("every", 2);
    for iteration in 1..=4_i64 {
        workspace.feed("iteration", Tensor::scalar(iteration));
        workspace.run_operator_once(&checkpoint)?;
        let exists = OperatorDef::new("DBExists", NONE, ["exists"]);
        workspace.run_operator_once(&exists.with_arg("db_name", format!("at_0{iteration}")))?;
        assert_eq!(workspace.fetch("exists")?.item::<bool>()?, iteration % 2 == 0);
    }
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_confined_workspace_keeps_every_operator_under_its_root() -> Result<()> {
    let outer = tempfile::tempdir()?;
    let (root, outside) = (outer.path().join("root"), outer.path().join("outside"));
    fs::create_dir_all(root.join("linked"))?;
    let create = training_data(&outside, DbType::MiniDb, 1)?;
    std::os::unix::fs::symlink(&outside, root.join("linked/data.mdb"))?;
    let workspace = Workspace::with_root_folder(root);
    workspace.feed("x", Tensor::scalar(1));
    workspace.run_operator_once(&create)?;
    workspace.run_operator_once(&save_op(&["reader"], "saved_reader"))?;

    workspace.set_confines_files(true);
    workspace.run_operator_once(&save_op(&["x"], "inside"))?;
    for op in [
        save_op(&["x"], "../outside"),
        save_op(&["x"], outside.to_str().unwrap()).with_arg("absolute_path", true),
        save_op(&["x"], "linked"),
        load_op(&["x"], "../outside"),
        load_op(&["reader"], "saved_reader"),
        OperatorDef::new("DBExists", NONE, ["y"]).with_arg("db_name", "../outside"),
        create,
    ] {
        assert_fails(&workspace, &op, "outside the root folder");
    }
    Ok(())
}

#[test]
fn batches_follow_their_shard_and_wrap_around() -> Result<()> {
    for db_type in [DbType::MiniDb, DbType::Lmdb] {
        let (workspace, folder) = workspace();
        let create = training_data(&folder.path().join("db"), db_type, 8)?;
        let create = create.with_arg("num_shards", 3).with_arg("shard_id", 1);
        workspace.run_operator_once(&create)?;
        workspace.create_net(&NetDef::new("read").with_op(input_op(2)))?;
        for labels in [[1, 4], [7, 1], [4, 7], [1, 4]] {
            workspace.run_net("read")?;
            assert_eq!(workspace.fetch("label")?, tensor(&[2], labels));
        }
        assert_eq!(workspace.fetch("image")?, tensor(&[2, 2], [1.0_f32, -1.0, 4.0, -4.0]));

        workspace.run_operator_once(&create)?;
        workspace.run_net("read")?;
        assert_eq!(workspace.fetch("label")?, tensor(&[2], [1, 4]), "a new reader starts afresh");
    }
    Ok(())
}

#[test]
fn only_a_net_that_takes_batches_keeps_the_reader_that_it_opens() -> Result<()> {
    let (workspace, folder) = workspace();
    let create = training_data(&folder.path().join("db"), DbType::MiniDb, 6)?;
    workspace.create_net(&NetDef::new("both").with_op(create.clone()).with_op(input_op(2)))?;
    for labels in [[0, 1], [2, 3], [4, 5], [0, 1]] {
        workspace.run_net("both")?;
        assert_eq!(workspace.fetch("label")?, tensor(&[2], labels));
    }

    workspace.create_net(&NetDef::new("open").with_op(create))?;
    for _ in 0..2 {
        workspace.run_net("open")?;
        workspace.run_operator_once(&input_op(2))?;
        assert_eq!(workspace.fetch("label")?, tensor(&[2], [0, 1]));
    }
    Ok(())
}

#[test]
fn a_saved_lmdb_reader_resumes_where_it_was() -> Result<()> {
    let (workspace, folder) = workspace();
    workspace.run_operator_once(&training_data(&folder.path().join("db"), DbType::Lmdb, 5)?)?;
    workspace.blob("reader")?.read().get::<DbReader>()?.read(&mut Record::default())?;
    for op in [save_op(&["reader"], "state"), load_op(&["reader"], "state"), input_op(0)] {
        workspace.run_operator_once(&op)?;
    }
    assert_eq!(workspace.fetch("label")?, Tensor::scalar(1));
    Ok(())
}

#[test]
fn data_that_cannot_make_a_batch_is_explained() -> Result<()> {
    let (workspace, folder) = workspace();
    let path = folder.path().join("db");
    workspace.run_operator_once(&training_data(&path, DbType::MiniDb, 0)?)?;
    assert_fails(&workspace, &input_op(1), "is empty");

    let create = training_data(&path, DbType::MiniDb, 1)?;
    assert_fails(&workspace, &load_op(&["000"], "db"), "cannot load blob `000`");
    workspace
        .run_operator_once(&create.clone().with_arg("num_shards", 2).with_arg("shard_id", 1))?;
    assert_fails(&workspace, &input_op(1), "none for shard 1");

    let mut writer = DbWriter::append(&path, DbType::MiniDb)?;
    writer
        .put("odd", TensorProtos::from_text("protos { float_data: 1 } protos { }")?.to_binary())?;
    writer.commit()?;
    workspace.run_operator_once(&create)?;
    let message = "record `odd`: tensor 0: expected float32[2] like the rest of the batch";
    assert_fails(&workspace, &input_op(2), message);
    Ok(())
}
