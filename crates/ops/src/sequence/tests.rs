use doppio_function_registry::testing::uniform;
use doppio_tensor::{ByteString, Tensor};

use crate::testing::{Run, tensor};

fn lengths(values: &[i32]) -> Tensor {
    tensor(&[values.len()], values)
}

#[test]
fn segments_pack_and_unpack() {
    let flat = tensor(&[3], [1.0f32, 2.0, 3.0]);
    let pack = Run::new("PackSegments", [lengths(&[2, 0, 1]), flat.clone()]);
    let [packed, present] = &pack.clone().writing(&["y", "present"]).outputs()[..] else {
        panic!()
    };
    assert_eq!(*packed, tensor(&[3, 2], [1.0f32, 2.0, 0.0, 0.0, 3.0, 0.0]));
    assert_eq!(*present, tensor(&[3, 2], [true, true, false, false, true, false]));
    assert_eq!(Run::new("UnpackSegments", [lengths(&[2, 0, 1]), packed.clone()]).output(), flat);
    pack.check_gradient(&[1]);

    let cut = pack.arg("max_length", 1).arg("pad_minf", true);
    assert_eq!(cut.output(), tensor(&[3, 1], [1.0, f32::NEG_INFINITY, 3.0]));
}

#[test]
fn steps_come_first_in_a_packed_sequence_of_any_type() {
    let words = |words: &[&str]| Vec::from_iter(words.iter().copied().map(ByteString::from));
    let flat = tensor(&[3], words(&["a", "b", "c"]));
    let packed = Run::new("PackRNNSequence", [flat.clone(), lengths(&[1, 2])]).output();
    assert_eq!(packed, tensor(&[2, 2], words(&["a", "b", "", "c"])));
    let with_lengths = [packed, lengths(&[1, 2])];
    assert_eq!(Run::new("UnpackRNNSequence", with_lengths.clone()).output(), flat);
    let reversed = Run::new("ReversePackedSegs", with_lengths).output();
    assert_eq!(reversed, tensor(&[2, 2], words(&["a", "c", "", "b"])));
}

#[test]
fn padding_of_a_packed_batch_becomes_zero() {
    let inputs = [tensor(&[2, 2, 1], [1.0f32, 2.0, 3.0, 4.0]), lengths(&[1, 2])];
    let run = Run::new("VariableLengthSequencePadding", inputs).writing(&["x0"]);
    assert_eq!(run.output(), tensor(&[2, 2, 1], [1.0f32, 2.0, 0.0, 4.0]));
}

#[test]
fn gradients_of_packed_batches() {
    for name in ["UnpackRNNSequence", "ReversePackedSegs", "VariableLengthSequencePadding"] {
        Run::new(name, [uniform(&[3, 2, 2]), lengths(&[3, 1])]).check_gradient(&[0]);
    }
    Run::new("PackRNNSequence", [uniform(&[4, 2]), lengths(&[3, 1])]).check_gradient(&[0]);
}

#[test]
fn lengths_that_do_not_fit_are_refused() {
    let refusal =
        |name, data: &[usize], values| Run::new(name, [uniform(data), lengths(values)]).error();
    assert!(refusal("PackRNNSequence", &[3], &[1, 1]).contains("2 rows, the sum of `x1`"));
    assert!(refusal("PackRNNSequence", &[3], &[4, -1]).contains("-1 is negative"));
    assert!(refusal("ReversePackedSegs", &[2, 1], &[3]).contains("3 exceeds the 2 steps"));
    assert!(refusal("UnpackRNNSequence", &[2, 1, 2], &[3]).contains("3 exceeds the 2 steps"));
    assert!(refusal("RemovePadding", &[3], &[2, 1]).contains("1 rows has no 2 of padding"));
}

#[test]
fn padding_is_added_summed_and_removed() {
    let widths =
        |run: Run| run.arg("padding_width", 2).arg("end_padding_width", 1).writing(&["a", "b"]);
    let plain = [tensor(&[3], [1, 2, 3]), lengths(&[1, 2])];
    let ends = [Tensor::scalar(7), Tensor::scalar(9)];
    let padded = widths(Run::new("AddPadding", [plain.clone(), ends].concat())).outputs();
    assert_eq!(padded, [tensor(&[9], [7, 7, 1, 9, 7, 7, 2, 3, 9]), lengths(&[4, 5])]);
    assert_eq!(widths(Run::new("RemovePadding", padded.clone())).outputs(), plain);
    assert_eq!(widths(Run::new("GatherPadding", padded)).outputs(), [28, 18].map(Tensor::scalar));

    let inputs = [uniform(&[3, 2]), lengths(&[1, 2]), uniform(&[2]), uniform(&[2])];
    widths(Run::new("AddPadding", inputs)).check_gradient(&[0, 2, 3]);
    Run::new("RemovePadding", [uniform(&[4, 2])]).check_gradient(&[0]);
}

#[test]
fn an_empty_sample_gets_a_row() {
    let run = Run::new("PadEmptySamples", [lengths(&[0, 2, 0]), tensor(&[2], [5i64, 6])]);
    let expected = [lengths(&[1, 2, 1]), tensor(&[4], [0i64, 5, 6, 0])];
    assert_eq!(run.writing(&["a", "b"]).outputs(), expected);
}

#[test]
fn each_mask_keeps_its_part() {
    let modes = [
        ("sequence", [1, 1, 0, 0, 0, 0]),
        ("window", [0, 1, 1, 1, 1, 0]),
        ("upper", [1, 0, 0, 1, 1, 0]),
        ("upperdiag", [0, 0, 0, 1, 0, 0]),
        ("lower", [1, 1, 1, 0, 1, 1]),
        ("lowerdiag", [0, 1, 1, 0, 0, 1]),
    ];
    for (mode, kept) in modes {
        let run = Run::new("SequenceMask", [tensor(&[2, 3], [1.0f32; 6]), lengths(&[2, 0])]);
        let run = run.arg("mode", mode).arg("radius", 1).arg("fill_val", -1.0);
        let expected = kept.map(|kept| if kept == 1 { 1.0f32 } else { -1.0 });
        assert_eq!(run.output(), tensor(&[2, 3], expected), "{mode}");
        run.check_gradient(&[0]);
    }
}

#[test]
fn the_likeliest_labelling_need_not_be_that_of_the_best_path() {
    let probabilities = [tensor(&[2, 1, 2], [0.6f32, 0.4, 0.6, 0.4])];
    let greedy = Run::new("CTCGreedyDecoder", probabilities.clone()).writing(&["a", "b"]);
    assert_eq!(greedy.outputs(), [lengths(&[0]), lengths(&[])]);

    let search = Run::new("CTCBeamSearchDecoder", probabilities).arg("num_candidates", 4);
    let found = search.writing(&["a", "b", "c"]).outputs();
    assert_eq!(found[..2], [lengths(&[1, 0, 2, 0]), lengths(&[1, 1, 1])]);
    for (found, expected) in found[2].data::<f32>().unwrap().iter().zip([0.64, 0.36, 0.0, 0.0]) {
        assert!((found - expected).abs() < 1e-6, "{found}");
    }
}

#[test]
fn only_a_blank_separates_repeats() {
    let path = [1, 1, 0, 1].map(|class| if class == 1 { [0.0f32, 1.0] } else { [1.0, 0.0] });
    let run = Run::new("CTCGreedyDecoder", [tensor(&[4, 1, 2], path.as_flattened())])
        .writing(&["a", "b"]);
    assert_eq!(run.outputs()[1], lengths(&[1, 1]));
    assert_eq!(run.arg("merge_repeated", false).outputs()[1], lengths(&[1, 1, 1]));
}

#[test]
fn a_costly_transition_changes_the_best_path() {
    let scores = tensor(&[3, 2], [1.0f32, 0.0, 0.0, 2.0, 1.5, 0.0]);
    let transitions = tensor(&[2, 2], [0.0f32, 0.0, -5.0, 0.0]);
    let path = Run::new("ViterbiPath", [scores.clone(), transitions]).output();
    assert_eq!(path, lengths(&[0, 1, 1]));
    let swapped = Run::new("SwapBestPath", [scores.clone(), path]).output();
    assert_eq!(swapped, tensor(&[3, 2], [1.0f32, 0.0, 0.0, 2.0, 0.0, 1.5]));
    assert!(
        Run::new("SwapBestPath", [scores, lengths(&[0, 1, 2])]).error().contains("out of range")
    );
}
