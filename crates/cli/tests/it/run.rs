use std::fs;

use serde_json::json;

use crate::{Folder, XOR};

const COPY: &str = "op { type: 'Copy' input: 'x' output: 'bits' }";

#[test]
fn the_example_prints_its_truth_table() {
    let folder = Folder::new();
    for options in ["", "--no-optimize --threads 1 --device cpu"] {
        let printed = folder.run(&format!("run {XOR} -i [[0,0],[0,1],[1,0],[1,1]] {options}"));
        assert_eq!(printed, "xor: float32[4, 1]\n  0.0\n  1.0\n  1.0\n  0.0\n");
    }
}

#[test]
fn what_one_run_writes_the_next_one_reads() {
    let folder = Folder::new();
    folder.write("copy.pbtxt", COPY);
    for file in ["b.npy", "b.npz", "b.safetensors", "b.minidb", "b.lmdb"] {
        folder.run(&format!("run --net copy.pbtxt --input x=[[1,0],[1,1]] --output {file}"));
        for input in [file.to_owned(), format!("bits={file}")] {
            let expected =
                json!([{"name": "xor", "dtype": "float32", "shape": [2, 1], "values": [1.0, 0.0]}]);
            assert_eq!(folder.json(&format!("run {XOR} -i {input}"))["outputs"], expected);
        }
    }
}

/// NumPy wrote it: `savez_compressed(f, asfortranarray([[0, 1], [0, 0], [1, 1]], ">f4"))`.
#[test]
fn a_compressed_big_endian_fortran_archive_gives_the_right_values() {
    let folder = Folder::new();
    folder.write("bits.npz", include_bytes!("awkward.npz"));
    let result = folder.json(&format!("run {XOR} -i bits.npz"));
    assert_eq!(result["outputs"][0]["values"], json!([1.0, 0.0, 0.0]));
}

#[test]
fn labels_name_the_top_classes() {
    let folder = Folder::new();
    folder.write("copy.pbtxt", COPY);
    folder.write("labels.txt", "\u{feff}cat\r\ndog\r\n猫頭鷹\r\n");
    let printed = folder.run("run copy.pbtxt -i [[0.25,0.125,0.5]] --labels labels.txt --top 2");
    assert_eq!(printed, "  0.5000  猫頭鷹 (2)\n  0.2500  cat (0)\n");
    folder.assert_fails("run copy.pbtxt -i [[1,2]] --labels labels.txt", "there are 3 labels");
}

#[test]
fn mistakes_are_named() {
    let folder = Folder::new();
    folder.write("pointer.pb", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n");
    folder.write("typo.pbtxt", "op { type: 'Rleu' input: 'x' output: 'y' }");
    folder.run("convert sum_plan.pbtxt plan.pb");
    let converting = format!("op {{ type: 'ConstantFill' output: 'x' }} {COPY}");
    folder.write("converting.pbtxt", [folder.read("xor_init.pbtxt"), converting.into()].concat());
    let cases = [
        ("run missing.pb".to_owned(), "cannot read missing.pb"),
        ("run pointer.pb".to_owned(), "git lfs pull"),
        ("run typo.pbtxt".to_owned(), "`Relu`"),
        ("run plan.pb".to_owned(), "is a plan, not a net"),
        ("plan xor.pbtxt".to_owned(), "is a net, not a plan"),
        ("run xor_init.pbtxt --init xor.pbtxt".to_owned(), "swapped"),
        ("run converting.pbtxt --init xor.pbtxt".to_owned(), "swapped"),
        (format!("run {XOR}"), "input `bits` is missing"),
        (format!("run {XOR} -i bit=[[0,1]]"), "no input `bit`"),
        (format!("run {XOR} -i [[0,1]] -i [[0,1]]"), "too many inputs"),
        (format!("run {XOR} -i [[0,1],[1]]"), "differ in length"),
        (format!("run {XOR} -i float64:[[0,1]]"), "found float64"),
        (format!("run {XOR} -i pointer.pb"), "git lfs pull"),
        (format!("run {XOR} -i [[0,1]] -o y.csv"), "its extension must be"),
        (format!("run {XOR} -i [[0,1]] -o z=y.npy"), "no result `z`"),
    ];
    for (arguments, message) in cases {
        folder.assert_fails(&arguments, message);
    }
}

#[test]
fn a_model_stays_in_its_folder_unless_allowed_out() {
    let folder = Folder::new();
    fs::create_dir(folder.path("root")).unwrap();
    let save = "op { type: 'Save' input: 'x' arg { name: 'db' s: '../escaped' } }";
    folder.write("save.pbtxt", format!("{COPY} {save}"));
    folder.assert_fails("run save.pbtxt -i 1 --root root", "--allow-any-path");
    assert!(!folder.path("escaped").exists());
    folder.run("run save.pbtxt -i 1 --root root --allow-any-path");
    assert!(folder.path("escaped").exists());
}
