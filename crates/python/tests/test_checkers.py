"""The modules that check operators and nets."""

import numpy as np
import pytest

from doppio import core
from doppio.device_checker import DeviceChecker
from doppio.gradient_checker import GradientChecker, NetGradientChecker
from doppio.proto.caffe2_pb2 import DeviceOption

hypothesis = pytest.importorskip("hypothesis")
hu = pytest.importorskip("doppio.hypothesis_test_util")

X = np.float32([[0.5, -1.0], [2.0, 0.25], [1.0, 1.5]])
quick = hu.settings(max_examples=5, derandomize=True, database=None, deadline=None)


def test_a_wrong_gradient_is_found():
    op = core.CreateOperator("Sqr", "x", "y")
    wrong = [core.CreateOperator("Mul", ["y_grad", "x"], "x_grad")]
    checker = GradientChecker(0.01, 0.01)
    assert checker.CheckSimple(op, [X], 0, [0], ensure_outputs_are_inferred=True)[0]
    agrees, found, estimate = checker.CheckSimple(op, [X], 0, [0], wrong)
    assert not agrees
    np.testing.assert_allclose(2 * found, estimate, rtol=1e-2)


def test_nets_are_checked_against_differences_and_each_other():
    nets = [core.Net(name) for name in ("square", "product", "stopped")]
    nets[0].Sqr("x", "y")
    nets[1].Mul(["x", nets[1].Copy("x")], "y")
    frozen = nets[2].Copy("x")
    nets[2].Mul(["x", nets[2].StopGradient(frozen, frozen)], "y")
    NetGradientChecker.Check(nets[0], ["y"], {"x": X}, "x", step_size=0.01)
    NetGradientChecker.CompareNets(nets[:2], [["y"]] * 2, [0], ["x"], {"x": X})
    with pytest.raises(AssertionError, match="gradient of `x`"):
        NetGradientChecker.Check(nets[2], ["y"], {"x": X}, "x", step_size=0.01)
    with pytest.raises(AssertionError, match="gradient of x in net `stopped"):
        NetGradientChecker.CompareNets(nets, [["y"]] * 3, [0], ["x"], {"x": X})


@pytest.mark.parametrize(("seed", "agree"), [(1, True), (2, False)])
def test_devices_are_compared(seed, agree):
    checker = DeviceChecker(1e-6, [DeviceOption(random_seed=1), DeviceOption(random_seed=seed)])
    net = core.Net("noise")
    net.GaussianFill("x", "y")
    assert checker.CheckSimple(net.Proto().op[0], [X], [0]) == agree
    assert checker.CheckNet(net, {"x": X}) == agree


class TestAssertions(hu.HypothesisTestCase):
    @quick
    @hypothesis.given(drawn=hu.sparse_lengths_tensor(min_dim=2, max_dim=2), **hu.gcs_cpu_only)
    def test_a_sum_of_segments(self, drawn, gc, dc):
        def reference(data, indices, lengths):
            return [[part.sum(0) for part in np.split(data[indices], lengths.cumsum()[:-1])]]

        def gradients(gradient, outputs, inputs):
            return [(gradient.repeat(inputs[2], 0), inputs[1]), None, None]

        op = core.CreateOperator("SparseLengthsSum", ["data", "indices", "lengths"], "y")
        self.assertReferenceChecks(
            gc, op, drawn, reference, output_to_grad="y", grad_reference=gradients
        )
        self.assertDeviceChecks(dc, op, drawn, [0])
        self.assertGradientChecks(gc, op, drawn, 0, [0])

    @quick
    @hypothesis.given(hu.segmented_tensor(allow_empty=True))
    def test_sorted_segments_skip_no_number(self, drawn):
        data, segments = drawn
        assert len(data) == len(segments)
        assert set(np.diff(segments, prepend=0)) <= {0, 1}

    def test_failures_and_validators(self):
        op = core.CreateOperator("Add", ["a", "b"], "c")
        self.assertRunOpRaises(hu.cpu_do, op, [X, X.T], exception=RuntimeError, regexp="Add")
        self.assertValidationChecks(
            hu.cpu_do, op, [X, X], lambda a, b, c: np.testing.assert_equal(a + b, c)
        )
        with pytest.raises(AssertionError):
            self.assertReferenceChecks(hu.cpu_do, op, [X, X], lambda a, b: [a])
