use serde_json::json;

use crate::Folder;

#[test]
fn a_model_runs_whatever_its_name() {
    let folder = Folder::new();
    folder.write("unnamed", folder.read("xor.onnx"));
    for model in ["xor.onnx", "unnamed --no-optimize"] {
        let result = folder.json(&format!("run {model} -i [[0,1],[1,1]]"));
        assert_eq!(result["outputs"][0]["values"], json!([1.0, 0.0]));
    }
    folder.run("run xor.onnx -i bits=[[0,1]] -o out.npz");
    assert_eq!(folder.run("inspect out.npz"), "xor: float32[1, 1]\n");
    folder.assert_fails("run xor.onnx -i int64:[[0,1]]", "expected float32[batch, 2], found int64");
    folder.assert_fails("run xor.onnx", "input `bits` is missing");
    folder.assert_fails("run xor.onnx --init xor_init.pbtxt", "takes no --init");
}

#[test]
fn damaged_files_say_what_they_are() {
    let folder = Folder::new();
    folder.write("cut.onnx", &folder.read("xor.onnx")[..100]);
    folder.assert_fails("run cut.onnx", "truncated");
    folder.write("pointer.onnx", "version https://git-lfs.github.com/spec/v1\n");
    folder.assert_fails("inspect pointer.onnx", "Git LFS pointer");
    folder.write("model.ort", b"\x14\0\0\0ORTM\0\0\0\0");
    folder.assert_fails("inspect model.ort", "ONNX Runtime's own format");
    folder.assert_fails("graph absent.onnx", "absent.onnx");
}

#[test]
fn a_model_with_missing_operators_is_still_described_and_drawn() {
    let folder = Folder::new();
    let mut bytes = folder.read("xor.onnx");
    let relu = bytes.windows(4).position(|name| name == b"Relu").unwrap();
    bytes[relu] = b'Z';
    folder.write("odd.onnx", bytes);
    folder.assert_fails("inspect odd.onnx", "Zelu (ai.onnx, version 17)");
    assert!(folder.run("graph odd.onnx").contains(">Zelu<"));

    let described = folder.json("inspect xor.onnx --optimized");
    assert_eq!(described["inputs"], json!([{"name": "bits", "type": "float32[batch, 2]"}]));
    assert_eq!(described["operators"], json!({"Gemm": 1, "MatMul": 1, "Relu": 1}));
    assert!(described["optimized_operators"].is_array());
    assert_eq!(folder.json("reference onnx Relu"), json!({"ai.onnx": ["Relu"]}));
}

#[test]
fn profile_makes_up_inputs_of_the_sizes_given() {
    let folder = Folder::new();
    let flops = |arguments: &str| {
        let report = folder.json(&format!("profile --runs 1 {arguments}"));
        report["total"]["flops"].as_f64().unwrap()
    };
    let one = flops("xor.onnx");
    assert!(one > 0.0);
    assert_eq!(flops("xor.onnx --dim batch=8"), 8.0 * one);
    assert_eq!(flops("xor.onnx --shape bits=3x2"), 3.0 * one);
    assert!(flops("xor.pbtxt --init xor_init.pbtxt --shape bits=3x2") > 0.0);
    folder.assert_fails("profile xor.onnx --dim bach=8", "no input has a dimension `bach`");
}
