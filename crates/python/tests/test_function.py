import numpy as np
import pytest
import scipy.sparse

import doppio

RANDOM = np.random.default_rng(0)


def dense(*shape):
    return RANDOM.standard_normal(shape, dtype=np.float32)


def sparse(rows, columns, format="csr"):
    return scipy.sparse.random(rows, columns, 0.4, format, np.float32, random_state=1)


def as_dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


@pytest.mark.parametrize("mode", ["assign", "add"])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        (dense(4, 5), dense(3, 5).T),
        (sparse(4, 5), dense(5, 3)),
        (dense(4, 5), sparse(5, 3)),
        (dense(4, 5), sparse(5, 3, "csc")),
    ],
)
def test_products_match_numpy_in_any_output_layout(a, b, mode):
    for c in dense(4, 3), dense(3, 4).T, dense(4, 3).astype(">f4"):
        expected = as_dense(a) @ as_dense(b) + (c if mode == "add" else 0)
        doppio.Function("MulOp", {"aTrans": False, "bTrans": False}).calc([a, b], [c], modes=[mode])
        np.testing.assert_allclose(c, expected, atol=1e-5)


def test_a_sparse_output_keeps_its_pattern():
    a, b, c = dense(4, 5), dense(3, 5), sparse(4, 3)
    expected, product = (
        (a @ b.T) * (c.toarray() != 0),
        doppio.Function("MulOp-CPU", {"bTrans": True}),
    )
    product.calc([a, b], [c])
    np.testing.assert_allclose(c.toarray(), expected, atol=1e-5)
    assert product.flops([a, b], [c]) == 2 * 5 * c.nnz


def test_sequences_stop_at_their_ends_and_an_output_may_be_declined():
    x = doppio.Sequence(np.float32([[1], [2], [4]]), [0, 2, 3])
    y, weights = doppio.Sequence(dense(3, 1), [0, 2, 3]), np.float32([[1], [10]])
    doppio.Function("RowConv").calc([x, weights], [y])
    assert y.data.tolist() == [[21], [2], [4]]

    ones, gradient = np.ones((3, 1), np.float32), dense(2, 1)
    doppio.Function("RowConvGrad").calc([ones, x, weights], [dense(0), gradient])
    assert gradient.tolist() == [[7], [2]]


def out_of_range():
    matrix = sparse(4, 5)
    matrix.indices[0] = 5
    return matrix


@pytest.mark.parametrize(
    ("name", "keys", "inputs", "message"),
    [
        ("MulOp", {}, [dense(4, 5)], "wrong number of inputs"),
        ("MulOp", {}, [dense(4, 5), dense(6, 1)], r"`inputs\[1\]`: expected 5 rows"),
        ("MulOp", {}, [dense(4, 5), dense(5, 2)], r"`outputs\[0\]`: expected shape \[4, 2\]"),
        ("MulOp", {}, [dense(4, 5), np.ones((5, 1))], "float64"),
        ("MulOp", {}, [out_of_range(), dense(5, 1)], "index 5 is out of range"),
        ("MulOp", {}, [sparse(4, 5, "csc"), dense(5, 1)], "must be CSR"),
        ("MulOp", {}, [sparse(4, 5), sparse(5, 1)], "at most one"),
        ("MulOp", {"aTrans": "yes"}, [], "`aTrans`: expected true or false"),
        ("MulOp", {"aTrans": None}, [], "key `aTrans`"),
        ("Mulop", {}, [], "nearest name is `MulOp`"),
        ("CosSimForward", {}, [], "`scale` is missing"),
        ("CosSimForward", {"scale": 1}, [sparse(4, 5), dense(1, 5)], "expected a dense array"),
        ("CosSimForward", {"scale": 1}, [dense(4, 5), 0 * dense(1, 5)], "row 0 is all zeros"),
    ],
)
def test_bad_calls_say_why_and_touch_no_output(name, keys, inputs, message):
    output = np.ones((4, 1), np.float32)
    with pytest.raises(RuntimeError, match=message):
        doppio.Function(name, keys).calc(inputs, [output])
    assert (output == 1).all()
