use doppio_function_registry::testing::{distinct, uniform};
use doppio_tensor::{DType, Tensor};

use crate::testing::{Run, tensor};

fn floats(shape: &[usize], values: impl AsRef<[f32]>) -> Tensor {
    tensor(shape, values)
}

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(DType::F32, shape).unwrap()
}

#[track_caller]
fn assert_near(found: &Tensor, expected: &[f32]) {
    let values = found.data::<f32>().unwrap();
    let near = values.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4);
    assert!(near && values.len() == expected.len(), "{found:?} is not {expected:?}");
}

/// One anchor of 20 by 10 pixels, on a map of three pixels that lie 4 apart.
fn proposals(im_info: Tensor) -> Run {
    let scores = floats(&[1, 1, 1, 3], [0.5, 0.9, 0.7]);
    let anchors = floats(&[1, 4], [0., 0., 19., 9.]);
    Run::new("GenerateProposals", [scores, zeros(&[1, 4, 1, 3]), im_info, anchors])
        .arg("spatial_scale", 0.25)
        .arg("min_size", 1.0)
        .writing(&["rois", "scores"])
}

#[test]
fn proposals_are_ranked_clipped_and_suppressed() {
    let run = proposals(floats(&[1, 3], [50.0, 26.0, 1.0]));
    let outputs = run.clone().outputs();
    assert_near(&outputs[0], &[0., 4., 0., 23., 9., 0., 0., 0., 19., 9.]);
    assert_near(&outputs[1], &[0.9, 0.5]);
    assert_near(&run.clone().arg("nms_thresh", 0.9).outputs()[1], &[0.9, 0.7, 0.5]);
    assert_eq!(run.arg("min_size", 11.0).output().shape(), [0, 5]);
}

#[test]
fn a_bad_im_info_is_named_with_the_shape_that_it_needs() {
    for shape in [&[0][..], &[3], &[1, 2], &[2, 3]] {
        let transform = Run::new("BBoxTransform", [zeros(&[1, 4]), zeros(&[1, 4]), zeros(shape)]);
        for error in [proposals(zeros(shape)).error(), transform.error()] {
            assert!(error.contains("`x2`: expected shape [1, 3], the height, width"), "{error}");
        }
    }
    assert!(proposals(zeros(&[1, 3])).error().contains("found [0.0, 0.0, 0.0]"));
}

#[test]
fn deltas_move_and_grow_boxes_within_their_own_image() {
    let rois = floats(&[2, 5], [1., 20., 20., 40., 60., 0., 20., 20., 40., 60.]);
    let deltas = floats(&[2, 4], [[5.0, 0.0, 0.0, 2f32.ln()]; 2].as_flattened());
    let im_info = floats(&[2, 3], [70., 45., 1., 200., 200., 2.]);
    let outputs = Run::new("BBoxTransform", [rois, deltas, im_info])
        .arg("weights", [10.0, 10.0, 1.0, 1.0])
        .arg("legacy_plus_one", 0)
        .arg("apply_scale", 0)
        .writing(&["boxes", "splits"])
        .outputs();
    assert_near(&outputs[0], &[15., 0., 25., 40., 30., 0., 45., 70.]);
    assert_near(&outputs[1], &[1.0, 1.0]);
}

/// Two classes that share three boxes, of which the first two overlap by a half.
fn detections() -> Run {
    let scores = floats(&[3, 3], [1.0, 0.8, 0.0, 1.0, 0.9, 0.0, 1.0, 0.3, 0.6]);
    let boxes = floats(&[3, 4], [0., 0., 9., 9., 0., 0., 9., 4., 50., 50., 59., 59.]);
    Run::new("BoxWithNMSLimit", [scores, boxes])
        .arg("cls_agnostic_bbox_reg", 1)
        .writing(&["scores", "boxes", "classes", "splits", "keeps", "sizes"])
}

#[test]
fn detections_are_suppressed_by_class_and_limited_by_image() {
    let soft = || detections().arg("soft_nms_enabled", 1);
    assert_near(&detections().output(), &[0.9, 0.3, 0.6]);
    assert_near(&soft().output(), &[0.9, 0.4, 0.3, 0.6]);
    let gaussian = soft().arg("soft_nms_method", "gaussian").output();
    assert_near(&gaussian, &[0.9, 0.8 * (-0.5f32).exp(), 0.3, 0.6]);
    let best = detections().arg("detections_per_im", 2).outputs();
    assert_near(&best[1], &[0., 0., 9., 4., 50., 50., 59., 59.]);
    assert_near(&best[2], &[1.0, 2.0]);
    assert_eq!(best[3..], [floats(&[1], [2.0]), tensor(&[2], [1, 2]), tensor(&[1, 3], [0, 1, 1])]);
}

#[test]
fn no_detection_gives_empty_tensors_that_pass_on() {
    let none = detections().arg("score_thresh", 0.95).outputs();
    assert_eq!(none[..3], [zeros(&[0]), zeros(&[0, 4]), zeros(&[0])]);
    let levels = Run::new("DistributeFpnProposals", [none[1].clone()]).arg("roi_max_level", 2);
    let levels = levels.writing(&["rois", "restore"]).outputs();
    let pooled = Run::new("RoIAlign", [uniform(&[1, 2, 3, 3]), levels[0].clone()]);
    let pooled = pooled.arg("pooled_h", 2).arg("pooled_w", 2).output();
    let restored = Run::new("BatchPermutation", [pooled, levels[1].clone()]).output();
    let keypoints = Run::new("HeatmapMaxKeypoint", [restored, none[1].clone()]).output();
    assert_eq!(keypoints.shape(), [0, 4, 2]);
}

#[test]
fn a_pyramid_sorts_its_best_proposals_by_size() {
    let square = |side: f32| [0.0, 0.0, 0.0, side - 1.0, side - 1.0];
    let rois = |sides: &[f32]| {
        floats(&[sides.len(), 5], sides.iter().flat_map(|&side| square(side)).collect::<Vec<_>>())
    };
    let inputs = [
        rois(&[900.0, 30.0]),
        rois(&[224.0, 223.0]),
        floats(&[2], [0.9, 0.1]),
        floats(&[2], [0.7, 0.5]),
    ];
    let outputs = Run::new("CollectAndDistributeFpnRpnProposals", inputs)
        .arg("rpn_max_level", 3)
        .arg("rpn_post_nms_topN", 3)
        .arg("roi_max_level", 4)
        .writing(&["rois", "2", "3", "4", "restore"])
        .outputs();
    let levels = [&[900.0, 224.0, 223.0][..], &[], &[223.0], &[900.0, 224.0]].map(rois);
    assert_eq!((&outputs[..4], &outputs[4]), (&levels[..], &tensor(&[3], [1, 2, 0])));
}

#[test]
fn a_keypoint_is_the_top_of_a_paraboloid() {
    let height =
        |at: usize| 5.0 - ((at % 4) as f32 - 1.25).powi(2) - ((at / 4) as f32 - 1.9).powi(2);
    let inputs = [
        floats(&[1, 1, 4, 4], Vec::from_iter((0..16).map(height))),
        floats(&[1, 4], [10., 20., 18., 24.]),
    ];
    assert_near(&Run::new("HeatmapMaxKeypoint", inputs).output(), &[13.5, 22.4, 5.0, 0.0]);
}

#[test]
fn gradients_match_finite_differences() {
    let x = distinct(&[2, 2, 4, 5]);
    let rois = floats(&[1, 5], [1.0, 0.4, 1.0, 3.7, 3.0]);
    let pooled = |name| Run::new(name, [x.clone(), rois.clone()]).arg("pooled_w", 2);
    pooled("RoIAlign").arg("aligned", 1).check_gradient(&[0]);
    pooled("RoIAlignRotated").check_gradient(&[0]);
    pooled("RoIPool").writing(&["y", "argmax"]).check_gradient(&[0]);
    pooled("RoIPoolF").writing(&["y", "argmax"]).check_gradient(&[0]);
    Run::new("BatchPermutation", [uniform(&[3, 2]), tensor(&[3], [2, 0, 0])]).check_gradient(&[0]);
}

#[test]
fn bad_regions_are_refused() {
    let cases = [
        ([2.0, 0.0, 0.0, 1.0, 1.0], "region 0 is in image 2, but there are 2 images"),
        ([-1.0, 0.0, 0.0, 1.0, 1.0], "region 0 is in image -1"),
        ([0.0, 0.0, f32::NAN, 1.0, 1.0], "region 0 is not finite"),
        ([0.0, 0.0, 0.0, 1e30, 1e9], "needs over 65696 samples"),
        ([0.0, 3.0, 0.0, 1.0, 1.0], "negative height or width"),
    ];
    for (roi, expected) in cases {
        let run = Run::new("RoIAlign", [zeros(&[2, 1, 3, 3]), floats(&[1, 5], roi)]);
        let error = run.arg("aligned", 1).error();
        assert!(error.contains("`x1`") && error.contains(expected), "{error}");
    }
}

#[test]
fn a_sample_keeps_the_rows_with_positive_labels() {
    let x = || floats(&[3, 2], [1., 2., 3., 4., 5., 6.]);
    let sample = Run::new("SampleAs", [x(), tensor(&[3], [2, -1, 1])]);
    assert_eq!(sample.output(), floats(&[2, 2], [1., 2., 5., 6.]));
    sample.check_gradient(&[0]);
    assert_eq!(Run::new("SampleAs", [x(), tensor(&[3], [0; 3])]).output().shape(), [0, 2]);
}

#[test]
fn bad_labels_locations_and_regions_are_errors() {
    let x = || zeros(&[1, 4, 1, 1]);
    let one = || floats(&[1], [1.]);
    let select =
        |at| Run::new("SelectSmoothL1Loss", [x(), zeros(&[1, 4]), floats(&[1, 4], at), one()]);
    let focal = |name, label: i32| {
        Run::new(name, [x(), tensor(&[1, 1, 1, 1], [label]), one()]).arg("num_classes", 4)
    };
    let pool = |roi| Run::new("PSRoIPool", [x(), floats(&[1, 5], roi)]).arg("group_size", 2);
    let both = |run: Run| run.writing(&["y0", "y1"]);
    let cases = [
        (select([0., 1., 0., 0.]), "which is no box"),
        (select([0., 0., -1., 0.]), "which is no box"),
        (select([f32::NAN, 0., 0., 0.]), "which is no box"),
        (focal("SigmoidFocalLoss", 5), "element 0 is 5"),
        (both(focal("SoftmaxFocalLoss", 4)), "element 0 is 4"),
        (both(Run::new("SpatialSoftmaxWithLoss", [x(), tensor(&[1, 1, 1], [-2])])), "is -2"),
        (Run::new("SigmoidCrossEntropyLoss", [one(), tensor(&[1], [2])]), "element 0 is 2"),
        (both(pool([1., 0., 0., 1., 1.])), "one of 1 images"),
        (both(pool([0., 0., 0., f32::INFINITY, 1.])), "must be finite"),
        (Run::new("SpatialNarrowAs", [x(), zeros(&[1, 2, 1])]), "at most 1 by 1 pixels"),
        (Run::new("SampleAs", [x(), tensor(&[2], [1, 1])]), "`x1`"),
    ];
    for (run, expected) in cases {
        run.fails_with(expected);
    }
}

#[test]
fn losses_stay_finite_for_confident_predictions() {
    let logits = || floats(&[1, 2, 1, 2], [200., 200., -200., -200.]);
    let inputs = || [logits(), tensor(&[1, 1, 1, 2], [0, 1]), floats(&[1], [1.])];
    let focal = |run: Run| run.arg("num_classes", 2).arg("gamma", 0.5);
    let softmax = focal(Run::new("SoftmaxFocalLoss", inputs())).writing(&["loss", "p"]).outputs();
    let backward =
        |name, rest: &[Tensor]| focal(Run::new(name, [&inputs(), rest].concat())).output();
    let dloss = || floats(&[], [1.]);
    assert_near(&focal(Run::new("SigmoidFocalLoss", inputs())).output(), &[150.]);
    assert_near(&backward("SigmoidFocalLossGradient", &[dloss()]), &[0.75, 0., 0., 0.]);
    let dx = backward("SoftmaxFocalLossGradient", &[softmax[1].clone(), dloss()]);
    assert_near(&dx, &[0., 0.25, 0., -0.25]);
}
