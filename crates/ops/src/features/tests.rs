use doppio_function_registry::testing::uniform;
use doppio_tensor::Tensor;

use crate::testing::{Run, floats, matrix, tensor, vector, words};

#[test]
fn lists_of_values_become_rows_and_back() {
    let inputs = [vector([2, 0]), vector([2i64, 0]), floats([5.0, 6.0])];
    let spread = Run::new("BatchSparseToDense", inputs.clone()).arg("default_value", 1.0);
    spread.fails_with("`dense_last_dim` is missing");
    let spread = spread.arg("dense_last_dim", 3);
    spread.gives([matrix([[6.0f32, 1.0, 5.0], [1.0; 3]])]);
    spread.check_gradient(&[2]);
    let [lengths, indices, values] = inputs;
    let back = Run::new("BatchDenseToSparse", [lengths, indices, spread.output()]);
    back.gives([values]);
    back.check_gradient(&[2]);
}

#[test]
fn a_mask_of_ids_takes_the_last_value_of_each() {
    let ids = vector([7i64, -1, 7, 3]);
    let select = |values, default| {
        Run::new("SparseToDenseMask", [ids.clone(), values, default, vector([3, 1])])
            .arg("mask", [3, 7])
    };
    let run = select(vector([1, 2, 3, 4]), tensor(&[], [9]));
    run.gives([matrix([[9, 3], [4, 9]]), matrix([[false, true], [true, false]])]);
    run.arg("max_skipped_indices", 1).fails_with("1 segments have a negative id");
    select(uniform(&[4, 2]), uniform(&[2])).check_gradient(&[1]);
    let one_row = Run::new("SparseToDenseMask", [ids, uniform(&[4]), uniform(&[])]);
    one_row.arg("mask", [7, 5]).check_gradient(&[1]);
}

#[test]
fn ranges_become_rows_until_too_many_are_wrong() {
    let pairs = tensor(&[2, 2, 2], [0, 2, 2, 1, 0, 0, 0, 2]);
    let inputs = [vector([1, 2, 3]), pairs, vector([5i64, 4, 0])];
    let gather = |inputs: &[_]| Run::new("GatherRangesToDense", inputs).arg("lengths", [2, 1]);
    gather(&inputs[..2]).gives([matrix([[1, 2], [0, 0]]), matrix([[3], [0]])]);
    gather(&inputs).gives([matrix([[2, 1], [0, 0]]), matrix([[3], [0]])]);
    let strict = gather(&inputs).with_outputs(2).arg("min_observation", 100);
    assert!(strict.repeated(1).is_ok());
    let error = format!("{:#}", strict.repeated(2).unwrap_err());
    assert!(error.contains("2 of 4 pieces of feature 1 had a wrong length"), "{error}");
}

#[test]
fn lists_of_ids_are_made_joined_and_dropped() {
    Run::new(
        "MergeIdLists",
        [vector([2, 1]), vector([5i64, 1, 3]), vector([1, 0]), vector([1i64])],
    )
    .gives([vector([2, 1]), vector([1i64, 5, 3])]);
    Run::new("DenseVectorToIdList", [matrix([[-1.0f32, 0.0, 0.5], [1.0, 1.0, 0.0]])])
        .gives([vector([1, 2]), vector([2, 0, 1])]);
    let lists = [vector([1i64, 2, 3]), vector([0, 3])];
    for (op_type, dropped) in [
        ("SparseDropoutWithReplacement", [vector([-1i64; 2]), vector([1, 1])]),
        ("SparseItemwiseDropoutWithReplacement", [vector([-1i64; 3]), vector([0, 3])]),
    ] {
        let run = Run::new(op_type, lists.clone()).arg("replacement_value", -1);
        run.gives(lists.clone());
        run.arg("ratio", 1.0).gives(dropped);
    }
}

#[test]
fn keys_deal_rows_out_and_collect_them() {
    let keys = vector([4, -3, 6]);
    let values = words(["a", "b", "c"]);
    let shards = [vector([4, 6]), words(["a", "c"]), vector([-3]), words(["b"])];
    Run::new("Partition", [keys.clone(), values.clone()]).gives(shards.clone());
    Run::new("LengthsPartition", [vector([1, 2]), keys.clone()])
        .arg("pack_first_input", true)
        .gives([vector([1, 1]), vector([2, 3]), vector([0, 1]), vector([-2])]);
    Run::new("GatherByKey", [keys.clone(), shards[1].clone(), shards[3].clone()]).gives([values]);
    Run::new("GatherByKey", [keys, uniform(&[2, 2]), uniform(&[1, 2])]).check_gradient(&[1, 2]);
    let split = Run::new("KeySplit", [vector([1i64, 0, 1])]).arg("categorical_limit", 2);
    split.gives([vector([1]), vector([0, 2])]);
}

#[test]
fn single_features_merge_by_example() {
    let merge = |kind, groups: [&[_]; 2]| {
        let op_type = format!("MergeSingle{kind}FeatureTensors");
        Run::new(&op_type, groups.concat()).arg("feature_ids", [11, 12])
    };
    let lengths = vector([1, 2]);
    let keys = vector([12i64, 11, 12]);
    let sizes = vector([1, 2, 1]);
    let values = floats([3.0, 1.0, 2.0, 4.0]);
    let first = [vector([0, 2]), vector([5, 6]), floats([1.0, 2.0]), vector([false, true])];
    let second = [vector([1, 1]), vector([7, 8]), floats([3.0, 4.0]), vector([true, true])];

    let scalars = merge("Scalar", [&first[2..], &second[2..]]);
    scalars.gives([lengths.clone(), keys.clone(), floats([3.0, 2.0, 4.0])]);
    scalars.with_outputs(3).check_gradient_of(2, &[0, 2]);
    let maps = merge("Map", [&first, &second]);
    maps.gives([
        lengths.clone(),
        keys.clone(),
        sizes.clone(),
        vector([7, 5, 6, 8]),
        values.clone(),
    ]);
    maps.with_outputs(5).check_gradient_of(4, &[2, 6]);
    let [first, second] =
        [first, second].map(|[sizes, _, values, present]| [sizes, values, present]);
    let lists = merge("List", [&first, &second]);
    lists.gives([lengths.clone(), keys.clone(), sizes, values]);
    lists.with_outputs(4).check_gradient_of(3, &[1, 4]);

    let dense = [matrix([[1, 2], [3, 4]]), matrix([[false, true], [true, true]])];
    let dense = Run::new("MergeDenseFeatureTensors", dense).arg("feature_ids", [11, 12]);
    dense.gives([lengths, keys, vector([2, 3, 4])]);
}

#[test]
fn groups_of_features_merge_by_example() {
    let first =
        [vector([0, 2]), vector([1i64, 2]), vector([2, 0]), vector([5, 6]), floats([1.0, 2.0])];
    let second =
        [vector([1, 1]), vector([3i64, 4]), vector([1, 1]), vector([7, 8]), floats([3.0, 4.0])];
    let keys = vector([3i64, 1, 2, 4]);
    let values = floats([3.0, 1.0, 2.0, 4.0]);
    let merged = [vector([1, 3]), keys, vector([1, 2, 0, 1]), vector([7, 5, 6, 8]), values];
    for (kind, parts) in
        [("Scalar", &[0, 1, 4][..]), ("List", &[0, 1, 2, 4]), ("Map", &[0, 1, 2, 3, 4])]
    {
        let pick = |group: &[Tensor]| Vec::from_iter(parts.iter().map(|&at| group[at].clone()));
        let count = parts.len();
        let inputs = [pick(&first), pick(&second)].concat();
        let run = Run::new(&format!("MergeMulti{kind}FeatureTensors"), inputs).with_outputs(count);
        assert_eq!(run.outputs(), pick(&merged), "{kind}");
        run.check_gradient_of(count - 1, &[count - 1, 2 * count - 1]);
    }
}
