use anyhow::Result;
use doppio_blob::Blob;
use doppio_net::WorkspaceExt;
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

use super::QuantizedTensor;
use crate::storage::{deserialize_blob, serialize_blob};
use crate::testing::{Run, floats, matrix, tensor, vector};

/// The operands of all cases. Bytes climb by 89 from a start, wrapping around.
fn workspace() -> Workspace {
    let workspace = Workspace::new();
    let bytes: [(_, &[i64], _, _, _); 7] = [
        ("x", &[1, 2, 3, 2], 7, 0.03, 120),
        ("z", &[1, 2, 3, 2], 100, 0.02, 90),
        ("none", &[0, 2, 3, 2], 0, 0.03, 120),
        ("w", &[2, 2, 2, 2], 50, 0.01, 130),
        ("depthwise", &[2, 3, 3, 1], 50, 0.01, 130),
        ("matrix", &[2, 12], 50, 0.01, 130),
        ("spread", &[2, 2, 2, 1], 50, 0.01, 130),
    ];
    for (name, shape, start, scale, zero_point) in bytes {
        let mut fill = OperatorDef::new("Int8GivenTensorFill", OperatorDef::NO_BLOBS, [name])
            .with_arg("values", "")
            .with_arg("shape", shape);
        fill.arg[0].s =
            Some((0..shape.iter().product()).map(|at: i64| (start + 89 * at) as u8).collect());
        workspace.run_operator_once(&encoded(fill, scale, zero_point)).unwrap();
    }
    for (name, values) in [("b", &[900, -2500][..]), ("b1", &[900])] {
        let fill = OperatorDef::new("Int8GivenIntTensorFill", OperatorDef::NO_BLOBS, [name])
            .with_arg("values", values)
            .with_arg("shape", [values.len() as i64]);
        workspace.run_operator_once(&encoded(fill, 0.0003, 0)).unwrap();
    }
    workspace.feed("rois", tensor(&[1, 5], [0.0f32, 0.3, 0.2, 2.2, 1.4]));
    workspace.feed("p", tensor(&[2], [0.5f32, 2.0]));
    workspace.feed("zeros", tensor(&[2], [0, 0]));
    workspace
}

fn encoded(def: OperatorDef, scale: f32, zero_point: i32) -> OperatorDef {
    def.with_arg("Y_scale", scale).with_arg("Y_zero_point", zero_point)
}

/// `call` is the type without `Int8`, then the inputs, then integer arguments as `name=value`.
fn plain(call: &str) -> OperatorDef {
    let (args, words): (Vec<_>, Vec<_>) = call.split(' ').partition(|word| word.contains('='));
    let mut def = OperatorDef::new(format!("Int8{}", words[0]), &words[1..], ["y"]);
    for (name, value) in args.iter().filter_map(|arg| arg.split_once('=')) {
        def.set_arg(name, value.parse::<i64>().unwrap());
    }
    def.with_arg("order", "NHWC")
}

fn scaled(call: &str) -> OperatorDef {
    encoded(plain(call), 0.07, 100)
}

fn run(workspace: &Workspace, def: &OperatorDef) -> Result<QuantizedTensor> {
    workspace.run_operator_once(def)?;
    workspace.blob(&def.output[0])?.read().get().cloned()
}

/// The expected bytes are those of Caffe2 1.10.2.
#[test]
fn results_are_within_one_step_of_caffe2s() {
    let dnnlowp = |def: OperatorDef| def.with_engine("DNNLOWP");
    let cases: [(_, &[u8]); _] = [
        (scaled("Conv x w b kernel=2"), &[158, 82, 31, 54]),
        (
            scaled("ConvRelu x depthwise b kernel=3 pad=1 group=2"),
            &[157, 168, 176, 100, 100, 158, 160, 178, 178, 100, 100, 158],
        ),
        (
            scaled("ConvTranspose x spread b1 kernel=2"),
            &[141, 57, 70, 139, 93, 146, 18, 164, 66, 187, 47, 114],
        ),
        (scaled("FC x matrix b"), &[255, 0]),
        (scaled("Add x z"), &[54, 118, 108, 62, 126, 116, 70, 134, 124, 78, 142, 132]),
        (scaled("SumRelu x z"), &[100, 118, 108, 100, 126, 116, 100, 134, 124, 100, 142, 132]),
        (plain("Relu x"), &[120, 120, 185, 120, 120, 196, 120, 120, 207, 120, 129, 218]),
        (
            scaled("LeakyRelu x").with_arg("alpha", 0.2),
            &[90, 98, 128, 91, 99, 133, 92, 100, 137, 93, 104, 142],
        ),
        (plain("Sigmoid x"), &[8, 84, 224, 11, 103, 232, 16, 124, 238, 21, 145, 243]),
        (plain("Softmax x"), &[0, 2, 34, 0, 3, 47, 0, 5, 66, 0, 6, 91]),
        (plain("MaxPool x kernel=2"), &[207, 118, 207, 218]),
        (scaled("AveragePool x kernel=2 stride=2 pad=1"), &[88, 97, 106, 97, 90, 100, 110, 102]),
        (
            dnnlowp(scaled("AveragePool x kernel=2 stride=2 pad=1")),
            &[52, 90, 111, 94, 61, 99, 121, 104],
        ),
        (scaled("RoIAlign x rois pooled_w=2 sampling_ratio=2"), &[117, 72, 111, 119]),
        (scaled("Mul x z"), &[90, 80, 62, 82, 88, 63, 75, 98, 66, 71, 110, 71]),
        (
            scaled("BatchMatMul x z trans_b=1"),
            &[70, 162, 5, 19, 44, 211, 163, 121, 51, 73, 135, 0, 41, 36, 222, 204, 133, 81],
        ),
        (
            encoded(plain("SpatialBNRelu x p p p p"), 0.042_549, 0),
            &[0, 0, 36, 0, 0, 56, 0, 0, 47, 0, 8, 78],
        ),
        (
            scaled("GroupNorm x p p group=1"),
            &[97, 122, 114, 92, 107, 161, 99, 131, 116, 100, 109, 169],
        ),
        (
            scaled("ElementwiseLinear x p p axis=3"),
            &[83, 108, 121, 41, 104, 194, 88, 127, 126, 60, 109, 213],
        ),
    ];
    let workspace = workspace();
    for (def, expected) in cases {
        let found = run(&workspace, &def).unwrap();
        let found = found.data().data::<u8>().unwrap();
        let near =
            found.iter().zip(expected).all(|(found, &expected)| found.abs_diff(expected) <= 1);
        assert!(near && found.len() == expected.len(), "{}: {found:?}", def.r#type());
    }
}

#[test]
fn tanh_defaults_to_an_encoding_of_its_whole_range() {
    let workspace = workspace();
    let y = run(&workspace, &plain("Tanh x")).unwrap();
    let x = run(&workspace, &plain("Flatten x")).unwrap();
    let level =
        |&byte: &u8| (((f32::from(byte) - 120.0) * 0.03).tanh() * 127.0 + 128.0).round() as u8;
    let expected = Vec::from_iter(x.data().data::<u8>().unwrap().iter().map(level));
    assert_eq!(y.data().data::<u8>().unwrap(), expected);
}

#[test]
fn moved_bytes_keep_their_encoding() {
    let x = [7, 96, 185, 18, 107, 196, 29, 118, 207, 40, 129, 218];
    let with_sizes = |mut def: OperatorDef| {
        def.output = vec!["y".into(), "sizes".into()];
        def
    };
    let cases: [(_, &[usize], &[u8]); _] = [
        (
            plain("Transpose x"),
            &[2, 3, 2, 1],
            &[7, 29, 185, 207, 107, 129, 96, 118, 18, 40, 196, 218],
        ),
        (plain("ChannelShuffle x group=2"), &[1, 2, 3, 2], &x),
        (plain("Slice x dim=2 start_idx=1 end_idx=2"), &[1, 2, 1, 2], &[185, 18, 207, 40]),
        (
            plain("ResizeNearest x").with_arg("output_size", [1, 4]),
            &[1, 1, 4, 2],
            &[7, 96, 7, 96, 185, 18, 107, 196],
        ),
        (with_sizes(plain("Concat x none x axis=0")), &[2, 2, 3, 2], &[x, x].concat()),
        (plain("Gather x zeros"), &[2, 2, 3, 2], &[x, x].concat()),
        (with_sizes(plain("Reshape x").with_arg("shape", [-1, 4])), &[3, 4], &x),
        (plain("Flatten x axis=2"), &[2, 6], &x),
    ];
    let workspace = workspace();
    for (def, shape, bytes) in cases {
        let expected = QuantizedTensor::new(tensor(shape, bytes), 0.03, 120).unwrap();
        assert_eq!(run(&workspace, &def).unwrap(), expected, "{}", def.r#type());
    }
}

#[test]
fn an_empty_batch_passes_through() {
    let workspace = workspace();
    for call in [
        "Conv none w b kernel=2",
        "Conv none depthwise b kernel=3 pad=1 group=2",
        "ConvTranspose none spread b1 kernel=2",
        "FC none matrix b",
        "Sum none none",
        "Relu none",
        "Softmax none",
        "AveragePool none kernel=2",
        "ResizeNearest none",
    ] {
        assert_eq!(run(&workspace, &plain(call)).unwrap().data().shape()[0], 0, "{call}");
    }
}

#[test]
fn a_filter_that_changes_is_packed_again() {
    let workspace = workspace();
    let conv = scaled("Conv x w kernel=2");
    assert_ne!(run(&workspace, &conv).unwrap().data().data::<u8>().unwrap(), [100; 4]);
    let mut flatten = encoded(plain("Sum w"), 1e3, 130);
    flatten.output = vec!["w".into()];
    run(&workspace, &flatten).unwrap();
    assert_eq!(run(&workspace, &conv).unwrap().data().data::<u8>().unwrap(), [100; 4]);
}

#[test]
fn bad_operands_are_named() {
    let workspace = workspace();
    let cases = [
        (plain("Relu p"), "`p`: expected a QuantizedTensor, found float32[2]"),
        (plain("Relu b"), "`b`: expected uint8, found int32"),
        (plain("Conv x w b1 kernel=2"), "`b1`: expected 2 elements"),
        (plain("FC x w b"), "`w`: expected 12 columns"),
        (plain("Sum x w"), "`w`: expected"),
        (plain("Concat x z"), "`z`: expected the output's scale 0.03 and zero point 120"),
        (encoded(plain("Sum x"), 0.0, 0), "expected a positive scale, found 0"),
        (encoded(plain("Sum x"), 1.0, 256), "expected a zero point of 0 to 255, found 256"),
        (OperatorDef::new("Int8MaxPool", ["x"], ["y"]).with_arg("kernel", 1), "must be \"NHWC\""),
    ];
    for (def, expected) in cases {
        let error = format!("{:#}", run(&workspace, &def).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn quantized_tensors_are_stored_and_checked_when_loaded() {
    let workspace = Workspace::new();
    for data in [tensor(&[2, 1], [0u8, 255]), tensor(&[2], [-70_000, 3])] {
        let value = QuantizedTensor::new(data, 0.3, 9).unwrap();
        let mut proto = serialize_blob("q", &Blob::new(value.clone())).unwrap();
        assert_eq!(deserialize_blob(&proto, &workspace).unwrap().downcast_ref(), Some(&value));
        proto.qtensor.as_mut().unwrap().dims[0] = 3;
        assert!(deserialize_blob(&proto, &workspace).is_err());
    }
}

#[test]
fn the_stylizers_convert_pixels_and_repeat_their_noise() {
    let pixels = tensor(&[1, 1, 2, 4], [1u8, 2, 3, 0, 40, 50, 60, 0]);
    let mean = tensor(&[3], [1.0f32, 0.0, 10.0]);
    let unpack = Run::new("PackedInt8BGRANHWCToNCHWCStylizerPreprocess", [pixels, mean.clone()]);
    let clean = [0.0f32, 39.0, 2.0, 50.0, -7.0, 50.0];
    assert_eq!(unpack.clone().arg("noise_std", 0.0).output(), tensor(&[1, 3, 1, 2], clean));
    let noisy: Tensor = unpack.arg("noise_size", 2).output();
    let noise = |at: usize| noisy.data::<f32>().unwrap()[at] - clean[at];
    assert!(
        noise(0) != 0.0 && (noise(0) - noise(3)).abs() < 1e-4 && (noise(1) - noise(2)).abs() < 1e-4
    );

    let planes = tensor(&[1, 3, 1, 2], [-9.0f32, 253.9, 2.5, f32::NAN, 7.0, 1e20]);
    let packed = Run::new("BRGNCHWCToPackedInt8BGRAStylizerDeprocess", [planes, mean]).output();
    assert_eq!(packed, tensor(&[1, 1, 2, 4], [0u8, 2, 17, 255, 254, 0, 255, 255]));
}

fn server(call: &str) -> OperatorDef {
    plain(call).with_engine("DNNLOWP")
}

/// Runs a definition that writes the blob `name`.
fn make(workspace: &Workspace, name: &str, mut def: OperatorDef) {
    def.output = vec![name.to_owned()];
    workspace.run_operator_once(&def).unwrap();
}

/// A layer whose first output channel has far smaller weights than its second, and its input `q`.
fn float_layer() -> Workspace {
    let workspace = Workspace::new();
    workspace.feed("x", matrix([[-1.0f32, 0.505, 2.0, 0.25], [1.0, 0.0, -0.505, 0.75]]));
    workspace.feed("w", matrix([[0.01f32, -0.02, 0.015, 0.005], [1.0, -3.0, 2.0, 0.5]]));
    workspace.feed("b", floats([0.01, -1.0]));
    make(&workspace, "q", server("Quantize x"));
    workspace
}

/// The expected bytes are those of Caffe2 1.10.2.
#[test]
fn float_weights_are_quantized_whole_or_by_channel() {
    let workspace = float_layer();
    let bytes = |def| run(&workspace, &encoded(def, 0.0005, 100)).unwrap().data;
    for (rule, expected) in [
        ("axis_w=1", [[139u8, 255], [139, 0]]),
        ("quantize_channelwise=1", [[142, 255], [132, 0]]),
        ("preserve_weight_sparsity=1", [[190, 255], [96, 0]]),
    ] {
        make(&workspace, "packed", server(&format!("FCPackWeight w {rule}")));
        assert_eq!(bytes(server("FC q packed b")), matrix(expected), "{rule}");
        assert_eq!(bytes(server(&format!("FC q w b {rule}"))), matrix(expected), "{rule}");
    }

    let mut pack = server("FCPackWeight w b").with_arg("in_scale", 3.0f32 / 255.0);
    pack.output.insert(0, "packed".to_owned());
    workspace.run_operator_once(&pack).unwrap();
    let bias = workspace.blob("y").unwrap().read().get::<QuantizedTensor>().unwrap().clone();
    assert_eq!(bias.data, vector([43, -4335]));

    workspace.feed("x", tensor(&[1, 1, 2, 2], [-1.0f32, 0.505, 2.0, 0.25]));
    workspace.feed("w", tensor(&[4, 1, 1, 1], [0.01f32, -0.02, 1.0, -3.0]));
    workspace.feed("b", floats([0.01, 0.0, -0.5, 1.0]));
    make(&workspace, "q", server("Quantize x"));
    make(&workspace, "packed", server("ConvPackWeight w group=2 quantize_groupwise=1"));
    let expected = tensor(&[1, 1, 2, 4], [100u8, 140, 116, 0, 160, 20, 0, 255]);
    assert_eq!(bytes(server("Conv q packed b kernel=1 group=2")), expected);
}

#[test]
fn float_weights_that_change_are_quantized_again() {
    let workspace = float_layer();
    workspace.create_net(&NetDef::new("net").with_op(encoded(server("FC q w"), 1.0, 100))).unwrap();
    for (weight, expected) in [(4.0f32, [107u8, 105]), (-4.0, [93, 95])] {
        workspace.feed("w", matrix([[weight; 4]]));
        workspace.run_net("net").unwrap();
        make(&workspace, "z", server("DequantizeRowWise y"));
        assert_eq!(workspace.fetch("z").unwrap(), matrix(expected.map(|q| [f32::from(q) - 100.0])));
    }
}

#[test]
fn encodings_are_chosen_from_ranges() {
    let workspace = float_layer();
    let encoding = |def| run(&workspace, &def).map(|y| (y.scale(), y.zero_point())).unwrap();
    let symmetric = (2.0 / 127.0, 128);
    assert_eq!(encoding(server("Quantize x")), (3.0 / 255.0, 85));
    assert_eq!(encoding(server("Quantize x preserve_activation_sparsity=1")), symmetric);
    make(&workspace, "scheme", plain("QuantSchemeBlobFill preserve_sparsity=1"));
    make(&workspace, "chosen", plain("GenQuantParams x scheme"));
    assert_eq!(encoding(plain("Quantize x chosen")), symmetric);
    assert_eq!(encoding(server("FC q w b chosen")), symmetric);
}

#[test]
fn a_quantized_lstm_has_two_encodings() {
    let workspace = Workspace::new();
    workspace.feed("h", tensor(&[1, 1, 1], [0.5f32]));
    workspace.feed("x", tensor(&[1, 1, 1], [-0.5f32]));
    workspace.feed("sums", tensor(&[1, 1, 4], [0.5f32, 1.0, -1.0, 0.25]));
    workspace.feed("step", vector([0]));
    make(&workspace, "c", server("Quantize x"));
    let mut unit = encoded(server("LSTMUnit h c sums step sequence_lengths=0"), 0.01, 100);
    unit.output.push("memory".to_owned());
    // In floats, the states become -0.0565 and -0.2131.
    assert_eq!(run(&workspace, &unit).unwrap().data.item::<u8>().unwrap(), 94);
    make(&workspace, "z", plain("Dequantize memory"));
    assert!((workspace.fetch("z").unwrap().item::<f32>().unwrap() + 0.2131).abs() < 1e-4);
}

#[test]
fn every_channel_of_a_wide_layer_has_its_own_scale() {
    const CHANNELS: usize = 70;
    let workspace = Workspace::new();
    // Each weight is the end of its channel's range, and so is exact.
    let weights = Vec::from_iter((0..CHANNELS).map(|channel| channel as f32 - 30.0));
    let products = Vec::from_iter(weights.iter().map(|weight| (100.0 + 2.0 * weight) as u8));
    for (call, channels_in) in [("Conv q w kernel=1", 1), ("Conv q w kernel=1 group=70", CHANNELS)]
    {
        workspace.feed("x", tensor(&[1, 1, 1, channels_in], vec![2.0f32; channels_in]));
        workspace.feed("w", tensor(&[CHANNELS, 1, 1, 1], &weights));
        make(&workspace, "q", server("Quantize x"));
        let def = encoded(server(call).with_arg("quantize_channelwise", 1), 1.0, 100);
        assert_eq!(run(&workspace, &def).unwrap().data, tensor(&[1, 1, 1, CHANNELS], &products));
    }
}
