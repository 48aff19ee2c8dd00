use doppio::ops::storage;
use doppio::prelude::*;
use doppio::tensor::f16;
use serde_json::json;

use crate::Folder;

#[test]
fn nets_and_plans_go_to_binary_and_back() {
    let folder = Folder::new();
    for name in ["xor", "sum_plan"] {
        folder.run(&format!("convert {name}.pbtxt binary.pb"));
        folder.run("convert binary.pb again.prototxt");
        let text = folder.run(&format!("convert {name}.pbtxt"));
        assert!(text.contains("  type: \"") && folder.read("binary.pb").len() < text.len());
        assert_eq!(folder.read("again.prototxt"), text.as_bytes());
    }
}

#[test]
fn dropped_fields_are_named() {
    let folder = Folder::new();
    let warnings = |arguments| {
        let output = folder.command(arguments).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    let field_100 = [0xa0, 0x06, 1];
    let op = [&OperatorDef::new("Relu", ["x"], ["y"]).to_binary()[..], &field_100].concat();
    folder.write("op.pb", &op);
    folder.write("net.pb", [&[0x12, op.len() as u8][..], &op, &field_100].concat());
    assert!(warnings("convert op.pb --kind operator").contains("dropped: field 100 of Operator"));
    assert!(warnings("convert net.pb clean.pb").contains("100 of NetDef, field 100 of Operator"));
    assert_eq!(warnings("convert clean.pb") + &warnings("convert xor.pbtxt"), "");
}

#[test]
fn a_device_moves_every_operator() {
    let folder = Folder::new();
    folder
        .write("gpu.pbtxt", "op { type: 'Relu' device_option { device_type: 1 cuda_gpu_id: 2 } }");
    assert!(folder.run("convert gpu.pbtxt").contains("device_id: 2"));
    assert!(!folder.run("convert gpu.pbtxt --device cpu").contains("device_type"));
}

#[test]
fn weights_pass_through_every_format_and_run_from_each() {
    let folder = Folder::new();
    let mut previous = "xor_init.pbtxt";
    for next in ["w.safetensors", "w.minidb", "w.npz", "w.lmdb", "w.pb"] {
        folder.run(&format!("convert {previous} {next}"));
        let result = folder.json(&format!("run xor.pbtxt --init {next} -i [[0,1],[1,1]]"));
        assert_eq!(result["outputs"][0]["values"], json!([1.0, 0.0]), "{next}");
        previous = next;
    }
}

#[test]
fn an_init_net_keeps_every_type() -> anyhow::Result<()> {
    let folder = Folder::new();
    let tensors = [
        Tensor::scalar(true),
        Tensor::scalar(-3_i8),
        Tensor::scalar(-300_i16),
        Tensor::scalar(60000_u16),
        Tensor::scalar(i32::MIN),
        Tensor::scalar(i64::MAX),
        Tensor::scalar(0.5_f64),
        Tensor::scalar(f16::from_f32(0.1)),
        Tensor::from_slice(&[2, 1], &[0_u8, 255])?,
        Tensor::zeros(DType::F32, &[0, 3])?,
    ];
    let named: Vec<_> =
        tensors.into_iter().map(|tensor| (tensor.dtype().to_string(), tensor)).collect();
    doppio::safetensors::write(
        folder.path("all.safetensors"),
        named.iter().map(|(name, tensor)| (&**name, tensor)),
    )?;
    folder.run("convert all.safetensors init.pb");

    let workspace = Workspace::new();
    workspace.run_net_once(&NetDef::read(folder.path("init.pb"))?)?;
    for (name, tensor) in &named {
        assert_eq!(&workspace.fetch(name)?, tensor);
    }
    workspace.feed("precise", Tensor::scalar(0.1_f64));
    assert!(
        format!("{:#}", storage::init_net(&workspace, ["precise"]).unwrap_err()).contains("round")
    );
    Ok(())
}

#[test]
fn an_exported_net_runs_from_its_files() -> anyhow::Result<()> {
    let folder = Folder::new();
    let workspace = Workspace::new();
    workspace.run_net_once(&NetDef::read(folder.path("xor_init.pbtxt"))?)?;
    let bare = NetDef::default().with_ops(NetDef::read(folder.path("xor.pbtxt"))?.op);
    let (init, predict) = storage::export(&workspace, &bare, workspace.blob_names())?;
    assert_eq!(
        (&predict.external_input[0][..], &predict.external_output[..]),
        ("bits", &["xor".to_owned()][..])
    );

    folder.write("init.pb", init.to_binary());
    folder.write("predict.pb", predict.to_binary());
    let result = folder.json("run --init init.pb --net predict.pb -i [[1,0]]");
    assert_eq!(result["outputs"][0]["values"], json!([1.0]));
    Ok(())
}
