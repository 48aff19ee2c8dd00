"""A base class for tests of layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from doppio.caffe2 import layer_model_instantiator as instantiator
from doppio.caffe2 import schema, test_util, utils, workspace
from doppio.caffe2.core import Net
from doppio.caffe2.layer_model_helper import LayerModelHelper

__all__ = ["LayersTestCase", "OpSpec"]


class OpSpec(NamedTuple):
    """What an operator must be. `None`, for a list or for one blob, matches anything."""

    type: str
    input: Sequence[Any] | None
    output: Sequence[Any] | None
    arg: Mapping[str, Any] | None = None


class LayersTestCase(test_util.TestCase):
    """Each test gets an empty `self.model`, whose feature is 32 `float_features`."""

    def setUp(self) -> None:
        super().setUp()
        self.setup_example()

    def setup_example(self) -> None:
        """Starts afresh. Hypothesis calls this before each example."""
        workspace.ResetWorkspace()
        self.reset_model()

    def reset_model(
        self, input_feature_schema: Any = None, trainer_extra_schema: Any = None
    ) -> None:
        """Replaces the model with an empty one."""
        features = input_feature_schema or schema.Struct(("float_features", (np.float32, 32)))
        self.model = LayerModelHelper(
            "test_model", features, trainer_extra_schema or schema.Struct()
        )

    def new_record(self, schema_obj: schema.Field) -> Any:
        """A record of blobs that are new to the model."""
        return schema.NewRecord(self.model.net, schema_obj)

    def get_training_nets(self, add_constants: bool = False) -> tuple[Net, Net]:
        """The initializers and the training operators of all layers, whatever their tags."""
        init_net = (self.model.create_init_net if add_constants else Net)("train_init_net")
        net = Net("train_net")
        for layer in self.model.layers:
            layer.add_operators(net, init_net)
        return init_net, net

    def get_eval_net(self) -> Net:
        """The model's net for evaluation."""
        return instantiator.generate_eval_net(self.model)

    def get_predict_net(self) -> Net:
        """The model's net for prediction."""
        return instantiator.generate_predict_net(self.model)

    def run_train_net(self) -> None:
        """Gives the model no outputs, and runs one step of training."""
        self.model.output_schema = schema.Struct()
        for net in instantiator.generate_training_nets(self.model):
            workspace.RunNetOnce(net)

    def run_train_net_forward_only(self, num_iter: int = 1) -> None:
        """Gives the model no outputs, and runs the forward pass of training."""
        self.model.output_schema = schema.Struct()
        init_net, net = instantiator.generate_training_nets_forward_only(self.model)
        workspace.RunNetOnce(init_net)
        workspace.CreateNet(net)
        workspace.RunNet(net, num_iter)

    def assertBlobsEqual(self, spec_blobs: Sequence[Any] | None, op_blobs: Sequence[Any]) -> None:
        """Compares blobs with those of an `OpSpec`."""
        if spec_blobs is not None:
            self.assertEqual(len(spec_blobs), len(op_blobs))
            expected = [got if want is None else want for want, got in zip(spec_blobs, op_blobs)]
            self.assertEqual(expected, list(op_blobs))

    def assertArgsEqual(self, spec_args: Mapping[str, Any], op_args: Sequence[Any]) -> None:
        """Compares arguments with those of an `OpSpec`, in any order."""
        expected = {name: utils.MakeArgument(name, value) for name, value in spec_args.items()}
        self.assertEqual(expected, {arg.name: arg for arg in op_args})

    def assertNetContainOps(self, net: Net, op_specs: Sequence[OpSpec]) -> Any:
        """Compares all of a net's operators with a spec for each, and returns them."""
        ops = net.Proto().op
        self.assertEqual([spec.type for spec in op_specs], [op.type for op in ops])
        for spec, op in zip(op_specs, ops):
            self.assertBlobsEqual(spec.input, op.input)
            self.assertBlobsEqual(spec.output, op.output)
            if spec.arg is not None:
                self.assertArgsEqual(spec.arg, op.arg)
        return ops
