"""A click model with sparse embeddings. Written for Caffe2: `python -m doppio recommender.py`.

One table embeds both a user's history and the item on offer, so its sparse gradients are joined.
NumPy draws the data and the first weights, so every engine prints the same losses.
"""

import argparse

import numpy as np
from caffe2.python import brew, model_helper, optimizer, workspace
from caffe2.python.modeling.initializers import Initializer

ITEMS, WIDTH, BATCH_SIZE = 200, 16, 128

OPTIMIZERS = {
    "adagrad": lambda model: optimizer.build_adagrad(model, 0.05),
    "adam": lambda model: optimizer.build_adam(model, 0.01, sparse_dedup_aggregator="sum"),
    "momentum": lambda model: optimizer.build_sgd(model, 0.3, momentum=0.9, max_gradient_norm=0.1),
    "sgd": lambda model: optimizer.build_sgd(model, 1.0),
}


def feed_batch(random):
    lengths = random.randint(0, 6, BATCH_SIZE)
    offered = random.randint(0, ITEMS, BATCH_SIZE)
    workspace.FeedBlob("history", random.randint(0, ITEMS, lengths.sum()).astype(np.int64))
    workspace.FeedBlob("lengths", lengths.astype(np.int32))
    workspace.FeedBlob("offered", offered.astype(np.int64))
    workspace.FeedBlob("clicked", (offered % 3 == 0).astype(np.float32)[:, None])


def build_model():
    model = model_helper.ModelHelper(name="recommender")
    table = model.create_param("table", [ITEMS, WIDTH], Initializer("GaussianFill"))
    taste = model.net.SparseLengthsSum([table, "history", "lengths"], "taste")
    item = model.net.Gather([table, "offered"], "item")
    match = model.net.Mul([taste, item], "match")
    features = brew.concat(model, [taste, item, match], "features", axis=1)
    hidden = brew.relu(model, brew.fc(model, features, "hidden", 3 * WIDTH, 32), "hidden")
    logit = brew.fc(model, hidden, "logit", 32, 1)
    errors = model.net.SigmoidCrossEntropyWithLogits([logit, "clicked"], "errors")
    model.AddGradientOperators([model.AveragedLoss(errors, "loss")])
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="adagrad")
    args = parser.parse_args()

    model = build_model()
    OPTIMIZERS[args.optimizer](model)
    workspace.RunNetOnce(model.param_init_net)
    random = np.random.RandomState(0)
    for param in model.params:
        values = random.randn(*workspace.FetchBlob(param).shape) / 8
        workspace.FeedBlob(param, values.astype(np.float32))

    feed_batch(random)
    workspace.CreateNet(model.net)
    for step in range(args.steps):
        workspace.RunNet(model.net)
        print(f"step {step}: loss {workspace.FetchBlob('loss'):.5f}")
        feed_batch(random)


if __name__ == "__main__":
    main()
