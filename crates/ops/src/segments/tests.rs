use doppio_function_registry::testing::{distinct, uniform};

use crate::testing::{Run, floats, matrix, tensor, vector, words};

#[test]
fn lengths_convert_to_other_descriptions() {
    let of = |op_type| Run::new(op_type, [vector([4, 0, 1])]);
    of("LengthsToSegmentIds").gives([vector([0, 0, 0, 0, 2])]);
    of("LengthsToRanges").gives([matrix([[0, 4], [4, 0], [4, 1]])]);
    of("LengthsToOffsets").gives([vector([0, 4, 4])]);
    of("LengthsToOffsets").arg("include_last_offset", true).gives([vector([0, 4, 4, 5])]);
    of("LengthsToWeights").gives([floats([0.5, 0.5, 0.5, 0.5, 1.0])]);
    of("LengthsSplit").arg("n_split", 3).gives([vector([2, 1, 1, 0, 0, 0, 1, 0, 0])]);
    of("LengthsToShape").fails_with("expected equal lengths, found 4 and 0");
    Run::new("LengthsToShape", [vector([3, 3])]).gives([vector([2, 3])]);
    Run::new("LengthsToRanges", [vector([i32::MAX, 1])]).fails_with("does not fit int32");
}

#[test]
fn ids_convert_to_lengths_and_ranges() {
    let inputs = [vector([1i64, 1, 3]), uniform(&[5])];
    Run::new("SegmentIdsToLengths", &inputs[..1]).gives([vector([0, 2, 0, 1])]);
    Run::new("SegmentIdsToRanges", inputs).gives([matrix([
        [0, 0],
        [0, 2],
        [2, 0],
        [2, 1],
        [0, 0],
    ])]);
    Run::new("SegmentIdsToLengths", [vector([1, 0])]).fails_with("expected ascending ids");
}

#[test]
fn segments_are_repeated_picked_and_padded() {
    Run::new("LengthsTile", [words(["a", "b", "c"]), vector([2, 0, 1])])
        .gives([words(["a", "a", "c"])]);
    Run::new("LengthsTile", [uniform(&[2, 3]), vector([2, 1])]).check_gradient(&[0]);
    let inputs = [vector([1, 2, 3]), vector([2, 1]), vector([1, 0, 1])];
    Run::new("LengthsGather", inputs.clone()).gives([vector([3, 1, 2, 3])]);
    let pad = Run::new("LengthsPad", &inputs[..2]).arg("padding_value", -1.0);
    pad.clone().arg("target_length", 2).gives([vector([1, 2, 3, -1])]);
    pad.arg("target_length", 1).fails_with("the length 2 exceeds 1");

    let gather = |pairs| Run::new("GatherRanges", [vector([1, 2, 3]), tensor(&[2, 2, 2], pairs)]);
    gather([0, 1, 1, 2, 9, 0, 2, 1]).gives([vector([1, 2, 3, 3]), vector([3, 1])]);
    gather([0, 1, 2, 2, 0, 0, 0, 0])
        .with_outputs(2)
        .fails_with("2 elements from 2 on are not among 3");
}

#[test]
fn rows_combine_by_id_in_every_variant() {
    let table = matrix([[1.0f32, 2.0], [4.0, 8.0], [16.0, 32.0]]);
    let weights = floats([1.0, 2.0, 3.0]);
    for (order, ids) in [("Sorted", [0, 0, 1]), ("Unsorted", [2, 0, 2])] {
        for (sparse, rows) in [("", [0, 1, 2]), ("Sparse", [2, 2, 1])] {
            for pooling in ["Sum", "Mean", "WeightedSum"] {
                let mut expected = vec![0.0f32; 2 * (ids[2] + 1)];
                for (lookup, (id, row)) in ids.into_iter().zip(rows).enumerate() {
                    let factor = match pooling {
                        "Sum" => 1.0,
                        "Mean" => 1.0 / ids.iter().filter(|&&other| other == id).count() as f32,
                        _ => lookup as f32 + 1.0,
                    };
                    expected[2 * id] += factor * 4f32.powi(row);
                    expected[2 * id + 1] += factor * 4f32.powi(row) * 2.0;
                }
                let mut inputs = vec![table.clone()];
                inputs.extend((pooling == "WeightedSum").then(|| weights.clone()));
                inputs.extend((sparse == "Sparse").then(|| vector(rows)));
                inputs.push(vector(ids.map(|id| id as i32)));
                let run = Run::new(&format!("{sparse}{order}Segment{pooling}"), inputs);
                run.gives([tensor(&[ids[2] + 1, 2], expected)]);
                run.check_gradient(&[0]);
            }
        }
    }
}

#[test]
fn ranges_of_rows_combine() {
    let run =
        |pooling, x| Run::new(&format!("SortedSegmentRange{pooling}"), [x, vector([0, 0, 1])]);
    let huge = 1024.0;
    for (pooling, first) in [
        ("Sum", 2.0 * huge),
        ("Mean", huge),
        ("Max", huge),
        ("LogSumExp", huge + 2f32.ln()),
        ("LogMeanExp", huge),
    ] {
        run(pooling, floats([huge, huge, -3.0])).gives([floats([first, -3.0])]);
        run(pooling, distinct(&[3, 2])).check_gradient(&[0]);
    }
}

#[test]
fn stray_ids_are_named() {
    let run = |op_type, ids| Run::new(op_type, [uniform(&[2]), vector(ids)]);
    for ids in [[1, 1], [0, 2], [-1, 0]] {
        run("SortedSegmentSum", ids)
            .fails_with("`x1`: expected ids that ascend from 0 without gaps");
    }
    run("UnsortedSegmentMean", [0, 3])
        .arg("num_segments", 3)
        .fails_with("`x1`: index 3 is out of range");
    Run::new("SparseUnsortedSegmentSum", [uniform(&[2]), vector([2]), vector([0])])
        .fails_with("`x1`: index 2 is out of range");
}
