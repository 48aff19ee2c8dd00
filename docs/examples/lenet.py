"""LeNet through `brew`, reading a database. Written for Caffe2: `python -m doppio lenet.py`.

The images are noisy copies of ten patterns. NumPy draws them and the first weights, so every engine
starts alike and prints the same losses.
"""

import argparse
import os
import tempfile

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, model_helper, optimizer, utils, workspace


def write_database(path, count, random):
    patterns = random.randint(0, 2, (10, 1, 28, 28)) * 128
    database = workspace.C.create_db("minidb", path, workspace.C.Mode.new)
    transaction = database.new_transaction()
    for index in range(count):
        label = np.array(random.randint(10), np.int32)
        image = (patterns[label] + random.randint(0, 128, (1, 28, 28))).astype(np.uint8)
        record = caffe2_pb2.TensorProtos()
        record.protos.extend([utils.NumpyArrayToCaffe2Tensor(field) for field in (image, label)])
        transaction.put(f"{index:08}", record.SerializeToString())
    transaction.commit()
    del transaction
    database.close()


def build_model(path, batch_size):
    model = model_helper.ModelHelper(name="lenet", arg_scope={"order": "NCHW"})
    pixels, label = brew.db_input(model, ["pixels", "label"], batch_size, path, "minidb")
    data = model.Cast(pixels, "data", to=core.DataType.FLOAT)
    data = model.Scale(data, data, scale=1 / 256)
    data = model.StopGradient(data, data)

    with brew.arg_scope([brew.max_pool], kernel=2, stride=2):
        conv1 = brew.conv(model, data, "conv1", dim_in=1, dim_out=20, kernel=5)
        pool1 = brew.max_pool(model, conv1, "pool1")
        conv2 = brew.conv(model, pool1, "conv2", dim_in=20, dim_out=50, kernel=5)
        pool2 = brew.max_pool(model, conv2, "pool2")
    fc3 = brew.fc(model, pool2, "fc3", dim_in=50 * 4 * 4, dim_out=500)
    fc3 = brew.relu(model, fc3, fc3)
    softmax = brew.softmax(model, brew.fc(model, fc3, "scores", 500, 10), "softmax")
    loss = model.AveragedLoss(model.LabelCrossEntropy([softmax, label], "xent"), "loss")
    brew.accuracy(model, [softmax, label], "accuracy")

    model.AddGradientOperators([loss])
    optimizer.add_weight_decay(model, 1e-4)
    optimizer.build_sgd(model, 0.01, momentum=0.9, policy="step", stepsize=10, gamma=0.9)
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch-size", type=int, default=32)
    args = parser.parse_args()

    random = np.random.RandomState(0)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "train.minidb")
        write_database(path, 8 * args.batch_size, random)
        model = build_model(path, args.batch_size)
        workspace.RunNetOnce(model.param_init_net)
        for weight in model.weights:
            shape = workspace.FetchBlob(weight).shape
            values = random.randn(*shape) / np.sqrt(np.prod(shape[1:]))
            workspace.FeedBlob(weight, values.astype(np.float32))

        workspace.CreateNet(model.net)
        for step in range(args.steps):
            workspace.RunNet(model.net)
            print(f"step {step}: loss {workspace.FetchBlob('loss'):.5f}")


if __name__ == "__main__":
    main()
