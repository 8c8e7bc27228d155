"""Norms, clipping and compression, without an optimizer."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import liboptim


def test_the_norm_spans_a_list_or_a_dict_of_mixed_arrays():
    arrays = [np.float32([3e30]), None, np.float64([[4e30], [0]]).T]
    assert liboptim.norm(arrays) == pytest.approx(5e30)
    assert liboptim.norm({"a": np.complex64([3 + 4j])}) == 5
    assert liboptim.norm([]) == 0


def test_clipping_goes_by_norm_and_then_by_value():
    values = np.float32([30, -40])
    assert liboptim.clip([values], max_norm=5, max_value=3.5) == 50
    assert_allclose(values, [3, -3.5], rtol=1e-6)
    with pytest.raises(ValueError, match="read-only"):
        liboptim.clip([np.broadcast_to(values, (2, 2))], max_norm=1)


@pytest.mark.parametrize(
    ("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_16_bit_encodings_are_the_usual_casts(normal, name, dtype):
    values = normal(9, 11).T
    encoded = liboptim.encode(values, name)
    assert encoded.data.tobytes() == values.astype(dtype).tobytes()
    assert_array_equal(liboptim.decode(encoded), values.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("bits", range(2, 9))
def test_integers_are_packed_and_come_back_within_half_a_step(normal, bits):
    values = normal(10, 64)
    encoded = liboptim.encode(values, f"q{bits}")
    assert encoded.data.nbytes == liboptim.encoded_size(f"q{bits}", 640) == 10 * (8 * bits + 4)
    half_step = np.abs(values).max(axis=1, keepdims=True) / (2**bits - 2)
    assert (np.abs(liboptim.decode(encoded) - values) <= half_step * 1.001).all()


def test_error_feedback_sends_in_the_end_what_rounding_lost(normal):
    values, error = normal(101), np.zeros(101, np.float32)
    out = bytearray(liboptim.encoded_size("q3", 101))
    sent = sum(liboptim.decode(liboptim.encode(values, "q3", error, out)) for _ in range(20))
    assert_allclose(sent + error, 20 * values, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "q8", "q4"])
def test_a_step_takes_received_bytes_as_it_would_their_expansion(normal, dtype):
    encoded = liboptim.encode(normal(7, 33), dtype)
    received = liboptim.Encoded(encoded.data.tobytes(), dtype, (7, 33))
    param = np.zeros((7, 33), np.float32)
    liboptim.Optimizer("sgd", [param], lr=1).step([received])
    assert_array_equal(param, -liboptim.decode(encoded))


@pytest.mark.parametrize(
    ("data", "shape", "error", "cause"),
    [
        (bytes(67), (64,), ValueError, "67 bytes.*68"),
        (np.zeros(136, np.uint8)[::2], (64,), TypeError, "contiguous bytes"),
        (np.zeros(17, np.float32), (64,), TypeError, "contiguous bytes"),
        (bytes(68), (-8, -8), ValueError, "shape"),
        (bytes(68), (2**40, 2**40), ValueError, "shape"),
    ],
)
def test_bytes_that_do_not_fit_their_description_are_refused(data, shape, error, cause):
    with pytest.raises(error, match=cause):
        liboptim.decode(liboptim.Encoded(data, "q8", shape))


def test_an_unknown_encoding_is_refused():
    with pytest.raises(ValueError, match=r"'q9'.*q2"):
        liboptim.encode(np.ones(3), "q9")
