use doppio_tensor::Tensor;

use crate::support::*;

#[test]
fn a_point_outside_the_image_is_padded() {
    let x = tensor(&[1, 1, 3], &[1.0f32, 2.0, 4.0]);
    let grid = tensor(&[1, 3, 1], &[0.5f32, 1.5, -2.0]);
    let cases = [
        ("zeros", [3.0f32, 2.0, 0.0]),
        ("border", [3.0, 4.0, 1.0]),
        ("reflection", [3.0, 3.0, 2.0]),
    ];
    for (padding, expected) in cases {
        let sampler =
            node("y = GridSample(x, grid)").with("align_corners", 1).with("padding_mode", padding);
        check_node(20, sampler, &[&x, &grid], &[&tensor(&[1, 1, 3], &expected)]);
    }
}

#[test]
fn overlapping_patches_add_up() {
    let fold = node("y = Col2Im(x, image, window)");
    let x = tensor(&[1, 2, 2], &[1.0f32, 2.0, 10.0, 20.0]);
    let expected = tensor(&[1, 1, 1, 3], &[1.0f32, 12.0, 20.0]);
    check_node(18, fold.clone(), &[&x, &vector(&[1i64, 3]), &vector(&[1i64, 2])], &[&expected]);
    let inputs = [&x, &vector(&[1i64, 3]), &vector(&[1i64, 4])];
    assert!(node_refusal(18, fold, &inputs).contains("cannot slide over"));
}

#[test]
fn offsets_move_the_taps_of_a_convolution() {
    let x = tensor(&[1, 1, 1, 2], &[2.0f32, 4.0]);
    let weight = tensor(&[1, 1, 1, 1], &[10.0f32]);
    let offsets = tensor(&[1, 2, 1, 2], &[0.0f32, 0.0, 0.5, 0.5]);
    let expected = tensor(&[1, 1, 1, 2], &[30.0f32, 20.0]);
    check_node(19, node("y = DeformConv(x, w, offsets)"), &[&x, &weight, &offsets], &[&expected]);
}

#[test]
fn regions_pool_alike_in_both_precisions() {
    let align = node("y = RoiAlign(x, regions, images)").with("sampling_ratio", 2);
    let pixels = [1.0f32, 2.0, 3.0, 6.0];
    let edges = [0.0f32, 0.0, 2.0, 2.0];
    let first = vector(&[0i64]);
    let inputs = [&tensor(&[1, 1, 2, 2], &pixels), &tensor(&[1, 4], &edges), &first];
    check_node(16, align.clone(), &inputs, &[&tensor(&[1, 1, 1, 1], &[3.0f32])]);
    let x = tensor(&[1, 1, 2, 2], &pixels.map(f64::from));
    let regions = tensor(&[1, 4], &edges.map(f64::from));
    check_node(16, align.clone(), &[&x, &regions, &first], &[&tensor(&[1, 1, 1, 1], &[3.0f64])]);
    assert!(node_refusal(16, align, &[&x, &regions, &vector(&[1i64])]).contains("no image 1"));
}

#[test]
fn a_box_is_suppressed_only_past_the_threshold() {
    let suppression = node("y = NonMaxSuppression(boxes, scores, limit, overlap)");
    let boxes = tensor(&[1, 2, 4], &[0.0f32, 0.0, 1.0, 1.0, 1.0, 2.0, 0.0, 0.0]);
    let scores = tensor(&[1, 1, 2], &[0.1f32, 0.9]);
    for (overlap, kept) in [(0.5f32, &[0i64, 0, 1, 0, 0, 0][..]), (0.4, &[0, 0, 1])] {
        let inputs = [&boxes, &scores, &Tensor::scalar(i64::MAX), &Tensor::scalar(overlap)];
        check_node(11, suppression.clone(), &inputs, &[&tensor(&[kept.len() / 3, 3], kept)]);
    }
}
