use anyhow::Result;
use doppio_proto::{Definition, Format, NetDef, OperatorDef, TensorProto};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::sample_net;

const SAMPLE_TEXT: &str = r#"name: "a \"net\"\n"
op {
  output: "w\303\244"
  type: "GivenTensorFill"
  arg {
    name: "values"
    floats: 1
    floats: -0.25
    floats: 1e-05
    floats: 3e+20
    floats: -inf
  }
  arg {
    name: "shape"
    ints: -5
  }
}
device_option {
  device_type: 1
  device_id: 3
}
external_output: "w\303\244"
"#;

#[test]
fn text_is_laid_out_as_protoc_prints_it() {
    assert_eq!(sample_net().to_text(), SAMPLE_TEXT);
}

#[test]
fn content_decides_the_format_not_the_extension() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (name, format) in [("net.pb", Format::Text), ("net.pbtxt", Format::Binary)] {
        let path = folder.path().join(name);
        sample_net().write(&path, format)?;
        assert_eq!(NetDef::read(&path)?, sample_net());
    }
    Ok(())
}

#[test]
fn binary_of_printable_bytes_is_still_binary() -> Result<()> {
    let net = NetDef::new("n".repeat(40));
    assert_eq!(NetDef::from_bytes(&net.to_binary())?, net);
    Ok(())
}

#[test]
fn text_loads_however_it_was_saved() -> Result<()> {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{SAMPLE_TEXT}").encode_utf16().flat_map(bytes).collect()
    };
    let variants: [Vec<u8>; 9] = [
        format!("\u{feff}{SAMPLE_TEXT}").into(),
        SAMPLE_TEXT.replace('\n', "\r\n").into(),
        SAMPLE_TEXT.replace('\n', " # note\r").into(),
        SAMPLE_TEXT.replace("  ", "\u{a0}\t").into(),
        format!("# 网络 сеть \u{1b}[0m\n{SAMPLE_TEXT}").into(),
        [b"# r\xe9seau\n", SAMPLE_TEXT.as_bytes()].concat(),
        SAMPLE_TEXT
            .replace("device_id", "cuda_gpu_id")
            .replace("device_type: 1", "device_type: CUDA")
            .replace("op {", "op { uuid: 18446744073709551615")
            .into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for (index, variant) in variants.iter().enumerate() {
        assert_eq!(NetDef::from_bytes(variant)?, sample_net(), "variant {index}");
    }
    Ok(())
}

#[test]
fn every_spelling_of_the_syntax_is_read() -> Result<()> {
    let text = r#"name: 'a "net"' "\x0a"; op: [<output: "wä", type: "GivenTensorFill"
        arg { name: "values" floats: [1f, -.25, 1E-5, 3e20, -Infinity] }
        arg { name: "shape" ints: [] ints: -0x5 }>]
        device_option { device_type: 1 device_id: 03 } external_output: "w\u00e4""#;
    assert_eq!(NetDef::from_text(text)?, sample_net());
    Ok(())
}

/// Each pair is one message to protoc.
#[test]
fn rare_spellings_mean_what_they_do_to_protoc() -> Result<()> {
    let cases = [
        ("arg { f: - 2.0 }", "arg { f: -2 }"),
        ("arg { floats: [- # sign\n inf, -\t.5f] }", "arg { floats: -inf floats: -0.5 }"),
        ("arg { i: - 0x8000000000000000 }", "arg { i: -9223372036854775808 }"),
        ("is_gradient_op: 0x1", "is_gradient_op: true"),
        ("is_gradient_op: 00", "is_gradient_op: false"),
        (r"name: '\ud83d\ude00'", "name: '😀'"),
        (r"arg { s: '\ud83d\u0041\501' }", r"arg { s: '\355\240\275AA' }"),
    ];
    for (rare, plain) in cases {
        assert_eq!(OperatorDef::from_text(rare)?, OperatorDef::from_text(plain)?, "{rare}");
    }
    for refused in ["arg { f: - }", "arg { f: - -2 }", "is_gradient_op: 2"] {
        assert!(OperatorDef::from_text(refused).is_err(), "{refused}");
    }
    Ok(())
}

#[test]
fn unknown_and_legacy_binary_fields_are_dropped() -> Result<()> {
    let op = OperatorDef::new("Relu", ["x"], ["y"]);
    let (uuid, field_100) = ([10 << 3, 0xff, 0x7f], [0xa2, 0x06, 1, b'x']);
    let bytes = [&op.to_binary()[..], &uuid, &field_100].concat();
    assert_eq!(OperatorDef::from_bytes(&bytes)?, op);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn text_keeps_every_value(
        float_data: Vec<f32>,
        double_data: Vec<f64>,
        int32_data: Vec<i32>,
        int64_data: Vec<i64>,
        byte_data: Option<Vec<u8>>,
        name: Option<String>,
        data_type: Option<i32>,
    ) {
        let mut proto = TensorProto::default();
        (proto.float_data, proto.double_data) = (float_data, double_data);
        (proto.int32_data, proto.int64_data) = (int32_data, int64_data);
        (proto.byte_data, proto.name, proto.data_type) = (byte_data, name, data_type);
        prop_assert_eq!(TensorProto::from_text(&proto.to_text()).unwrap().to_binary(), proto.to_binary());
    }

    #[test]
    fn what_loads_from_damaged_bytes_can_be_written_again(
        text: bool,
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = if text { SAMPLE_TEXT.into() } else { sample_net().to_binary() };
        for (index, byte) in edits {
            *index.get_mut(&mut bytes) = byte;
        }
        if let Ok(net) = NetDef::from_bytes(&bytes) {
            prop_assert_eq!(NetDef::from_text(&net.to_text()).unwrap().to_text(), net.to_text());
        }
    }
}
