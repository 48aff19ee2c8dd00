"""Trains a convnet on handwritten digits that a thread feeds through a queue, then serves it."""

from pathlib import Path

import numpy as np

import doppio
from doppio import brew, core, model_helper, optimizer, workspace
from doppio.predictor import mobile_exporter

# UCI's optical digits (Alpaydin and Kaynak, CC BY 4.0), past their IDX headers.
DIGITS = Path(__file__).resolve().parents[2] / "crates/cli/src/demo/digits"
pixels = np.fromfile(DIGITS / "images-idx3-ubyte", np.uint8, offset=16)
images = pixels.reshape(-1, 1, 8, 8).astype(np.float32) / 16
labels = np.fromfile(DIGITS / "labels-idx1-ubyte", np.uint8, offset=8).astype(np.int32)
held_out = np.arange(len(labels)) % 5 == 0


def batches(epochs):
    random = np.random.default_rng(0)
    for _ in range(epochs):
        for chosen in np.array_split(random.permutation(np.flatnonzero(~held_out)), 45):
            yield images[chosen], labels[chosen]


model = model_helper.ModelHelper("digits")
conv = brew.relu(model, brew.conv(model, "x", "conv", dim_in=1, dim_out=16, kernel=3), "conv")
scores = brew.fc(model, conv, "scores", dim_in=16 * 6 * 6, dim_out=10)
layers = model.net.Clone("layers")
_, loss = model.SoftmaxWithLoss([scores, "y"], ["softmax", "loss"])
model.AddGradientOperators([loss])
optimizer.build_adam(model, 0.01)
model.param_init_net.set_rand_seed(0)

queue = doppio.FeedQueue(4, shapes=[(-1, 1, 8, 8), (-1,)])
workspace.FeedBlob("queue", queue)
queue.start(batches(epochs=10))

read = core.Net("read")
_, _, done = read.SafeDequeueBlobs("queue", ["x", "y", "done"])
plan = core.Plan("training")
plan.AddStep(core.execution_step("init", model.param_init_net))
plan.AddStep(core.execution_step("train", [read, model.net], should_stop_blob=done))
workspace.RunPlan(plan)

predictor = workspace.Predictor(*mobile_exporter.Export(workspace, layers, model.params))
(predicted,) = predictor.run([images[held_out]])
print(f"held-out accuracy: {np.mean(predicted.argmax(1) == labels[held_out]):.1%}")
