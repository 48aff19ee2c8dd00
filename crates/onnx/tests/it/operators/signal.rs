use doppio_tensor::Tensor;

use crate::support::*;

#[test]
fn half_a_spectrum_gives_back_a_signal_of_odd_length() {
    let x = tensor(&[1, 3, 2, 1], &[1.0f32, 2.0, -3.0, 0.5, 4.0, 7.0]);
    let forward = node("spectrum = DFT(x)").with("onesided", 1);
    let back = node("y = DFT(spectrum, len)").with("onesided", 1).with("inverse", 1);
    let both = model(17, graph("x, len", [forward, back], "y"));
    check(&both, &[&x, &Tensor::scalar(3i64)], &[&x]);
}

#[test]
fn frames_are_windowed_and_must_fit() {
    let stft = node("y = STFT(x, step, window)");
    let x = tensor(&[1, 4], &[1.0f32, 2.0, 3.0, 4.0]);
    let window = vector(&[1.0f32, 0.5]);
    let expected = tensor(&[1, 2, 2, 2], &[2.0f32, 0.0, 0.0, 0.0, 5.0, 0.0, 1.0, 0.0]);
    check_node(17, stft.clone(), &[&x, &Tensor::scalar(2i64), &window], &[&expected]);
    let inputs = [&x, &Tensor::scalar(1i64), &vector(&[1.0f32; 5])];
    assert!(node_refusal(17, stft, &inputs).contains("a frame of 5 does not fit 4 samples"));
}

#[test]
fn hammings_coefficients_depend_on_the_opset() {
    for (opset, edge) in [(17, 4.0f32 / 46.0), (29, 0.08)] {
        let window = node("y = HammingWindow(len)");
        check_node(opset, window, &[&Tensor::scalar(2i64)], &[&vector(&[edge, 1.0])]);
    }
    let absurd = node_refusal(17, node("y = HannWindow(len)"), &[&Tensor::scalar(i64::MAX)]);
    assert!(absurd.contains("the size: expected 0 to"));
}
