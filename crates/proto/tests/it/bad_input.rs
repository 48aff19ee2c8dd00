use doppio_proto::{Definition, ExecutionStep, NetDef, PlanDef};

use crate::sample_net;

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, message: &str) {
    let error = format!("{:#}", NetDef::from_bytes(bytes.as_ref()).unwrap_err());
    assert!(error.contains(message), "expected `{message}` in `{error}`");
}

#[test]
fn other_kinds_of_file_are_named() {
    assert_refused("version https://git-lfs.github.com/spec/v1\noid sha256:4d\n", "git lfs pull");
    assert_refused("\n\n\n<!DOCTYPE html>\n<html lang=\"en\">", "an HTML page");
    assert_refused(b"PK\x03\x04\x14\0\0\0", "a zip archive");
    assert_refused(b"\x08\x07\x12\x07pytorch", "ONNX");
    assert_refused("network { name: 'a' }", "looks like a plan");
    assert_refused("name: 'LeNet' layer { }", "Caffe, not of Caffe2");
}

#[test]
fn a_file_cut_anywhere_inside_an_operator_is_called_truncated() {
    let net = NetDef::default().with_ops(sample_net().op);
    let (binary, text) = (net.to_binary(), net.to_text());
    for length in 1..binary.len() {
        assert_refused(&binary[..length], "truncated");
    }
    for length in 2..text.len() - 1 {
        assert_refused(&text[..length], "truncated");
    }
}

#[test]
fn syntax_errors_give_line_and_column() {
    let cases = [
        (
            "op {\r\n  inptu: 'x' }",
            "line 2, column 3: OperatorDef has no field `inptu`; did you mean `input`?",
        ),
        (
            "name: 'é' type: dag\n",
            "line 1, column 17: expected a string in straight quotes for `type`, found `dag`",
        ),
        (
            "name: “net”",
            "line 1, column 7: expected a string in straight quotes for `name`, found `“`",
        ),
        ("arg { i: 1.5 }", "line 1, column 10: expected a 64-bit integer for `i`, found `1.5`"),
        ("arg { f: 1,5 }", "line 1, column 12: Argument has no field `5`"),
        ("num_workers: 4294967296\n", "line 1, column 14: expected a 32-bit integer"),
        ("name: 'a'\nname: 'b'", "line 2, column 1: `name` is given twice"),
        ("name: 'a\n'", "line 1, column 7: this string is not closed"),
        (r"name: 'C:\models'", "line 1, column 10: invalid escape"),
        (r"name: '\377'", "line 1, column 7: this `name` is not UTF-8"),
        ("name: \u{1b}[32m'net'", "line 1, column 7: expected a string"),
        (
            "\u{1b}[32mname: 'net'",
            "line 1, column 1: expected a field name, found a terminal's colour",
        ),
        ("op { }\n}", "line 2, column 1: expected a field name, found `}`"),
    ];
    for (text, message) in cases {
        assert_refused(text, message);
    }
}

#[test]
fn nesting_is_limited_in_both_formats() {
    let nest = |depth| {
        (0..depth)
            .fold(ExecutionStep::new("s"), |inner, _| ExecutionStep::new("s").with_substep(inner))
    };
    for (depth, loads) in [(100, true), (101, false)] {
        let step = nest(depth);
        for bytes in [step.to_binary(), step.to_text().into_bytes()] {
            match ExecutionStep::from_bytes(&bytes) {
                Ok(loaded) => assert!(loads && loaded == step),
                Err(error) => assert!(!loads && error.to_string().contains("nested"), "{error:#}"),
            }
        }
    }
    assert_refused("op { arg { n { ".repeat(100_000), "DOPPIO_MAX_MESSAGE_DEPTH");
}

#[test]
fn a_flood_of_empty_operators_is_refused_before_it_is_decoded() {
    assert_refused([0x12, 0].repeat(4_000_000), "DOPPIO_MAX_MESSAGES");
}

#[test]
fn errors_name_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = format!("{:#}", PlanDef::read(&file).unwrap_err());
    assert_eq!(error, format!("cannot read {}: the file is empty", file.path().display()));
}
