"""Arrays on a GPU get the results of NumPy's. They are CuPy's if it is installed, or else fakes."""

import ctypes
import importlib
import importlib.util
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import liboptim

if importlib.util.find_spec("cupy") is None:
    sys.modules["cupy"] = importlib.import_module("fake_cupy")
cupy = importlib.import_module("cupy")


def pair(rule, weights, **options):
    """An optimizer on the GPU, and its twin on the CPU."""
    on_gpu = liboptim.Optimizer(rule, [cupy.asarray(each) for each in weights], **options)
    return on_gpu, liboptim.Optimizer(rule, weights, **options)


def step_both(opt, twin, grads):
    return opt.step([cupy.asarray(grad) for grad in grads]), twin.step(grads)


def assert_same_weights(opt, twin):
    for name, expected in twin.params.items():
        assert_allclose(opt.params[name].get(), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_a_clipped_run_matches_the_cpus(normal, dtype):
    weights = [normal(13, 11, dtype=dtype), normal(5, dtype=dtype)]
    opt, twin = pair("adamw", weights, lr=0.1, max_grad_norm=1)
    results = [step_both(opt, twin, [normal(13, 11), normal(5)]) for _ in range(3)]
    for result, expected in results:
        assert result.grad_norm == pytest.approx(expected.grad_norm, rel=1e-6)
    for name in twin.params:
        assert_allclose(opt.read_master(name), twin.read_master(name), rtol=1e-6, atol=1e-6)


def test_a_view_is_updated_by_logical_index_and_nothing_beside_it(normal):
    values, grad = normal(5, 7), normal(4, 4)
    buffer = cupy.asarray(values)
    liboptim.Optimizer("sgd", [buffer[1:, ::-2]], lr=1).step([cupy.asarray(grad)])
    values[1:, ::-2] -= grad
    assert_array_equal(buffer.get(), values)


def test_a_step_takes_its_turn_on_the_current_stream(normal):
    with cupy.cuda.Stream(non_blocking=True):
        opt, twin = pair("adam", [normal(131)], lr=0.1)
        for _ in range(2):
            step_both(opt, twin, [normal(131)])
            assert_same_weights(opt, twin)


def test_each_device_works_on_its_own_stream_and_one_nan_stops_them_all(normal):
    last = cupy.cuda.runtime.getDeviceCount() - 1
    weights, grads = [normal(67) for _ in range(3)], [normal(67) for _ in range(3)]

    def spread(arrays):
        first = cupy.asarray(arrays[0])
        with cupy.cuda.Device(last):
            return [first, cupy.asarray(arrays[1]), arrays[2].copy()]

    with cupy.cuda.Stream(non_blocking=True):
        opt = liboptim.Optimizer("sgd", spread(weights), lr=1, max_grad_norm=1)
        opt.step(spread(grads))
        liboptim.Optimizer("sgd", weights, lr=1, max_grad_norm=1).step(grads)
        grads[1][-1] = np.nan
        assert opt.step(spread(grads)).nonfinite_param == "1"
        first, second, third = opt.params.values()
        assert_allclose([first.get(), second.get(), third], weights, rtol=1e-6, atol=1e-6)


def test_results_that_are_read_late_are_their_own_steps():
    opt = liboptim.Optimizer("adam", [cupy.asarray(np.zeros(4))], loss_scale="dynamic")
    results = [
        opt.step([cupy.asarray(np.full(4, value * opt.loss_scale))]) for value in (1, np.inf, 2)
    ]
    del opt
    assert [(each.status, each.loss_scale, each.grad_norm) for each in results] == [
        ("applied", 65536, 2),
        ("skipped", 65536, np.inf),
        ("applied", 32768, 4),
    ]


def test_state_is_read_as_numpy_arrays_and_written_from_them(normal):
    opt, twin = pair("adam", [normal(67)], lr=0.1)
    step_both(opt, twin, [normal(67)])
    for slot, expected in twin.read_state("0").items():
        assert_allclose(opt.read_state("0")[slot], expected, rtol=1e-6)
    moment = normal(67)
    for each in (opt, twin):
        each.write_state("0", "exp_avg", moment)
    step_both(opt, twin, [normal(67)])
    assert_same_weights(opt, twin)


def test_a_checkpoint_from_the_cpu_resumes_on_the_gpu(normal, tmp_path):
    weights = normal(67)
    twin = liboptim.Optimizer("adam", [weights], lr=0.1)
    twin.step([normal(67)])
    twin.save(tmp_path / "state")
    opt = liboptim.Optimizer("adam", [cupy.asarray(weights)])
    opt.load(tmp_path / "state")
    step_both(opt, twin, [normal(67)])
    assert_same_weights(opt, twin)


def test_gradients_are_clipped_and_compressed_where_they_lie(normal):
    values = normal(131)
    grad = cupy.asarray(values)
    assert liboptim.clip([grad], 1) == pytest.approx(liboptim.clip([values], 1), rel=1e-6)
    assert_allclose(grad.get(), values, rtol=1e-6)

    out = cupy.asarray(np.zeros(liboptim.encoded_size("q8", 131), np.uint8))
    weights = cupy.asarray(np.zeros(131, np.float32))
    liboptim.Optimizer("sgd", [weights], lr=1).step([liboptim.encode(grad, "q8", out=out)])
    assert_array_equal(weights.get(), -liboptim.decode(liboptim.encode(grad.get(), "q8")))


def test_a_captured_step_follows_the_rate_and_the_scale_at_each_replay(normal):
    options = {"max_grad_norm": 1, "loss_scale": "dynamic", "init_scale": 8, "growth_interval": 2}
    with cupy.cuda.Stream(non_blocking=True) as stream:
        opt, twin = pair("adamw", [normal(131)], capturable=True, **options)
        grad = cupy.asarray(np.zeros(131, np.float32))
        lr, scale = (cupy.asarray(np.zeros(1, np.float32)) for _ in range(2))
        opt.bind_lr(lr)
        for step in range(6):
            values = (normal(131) * twin.loss_scale).astype(np.float32)
            values[0] = np.inf if step == 3 else 0
            grad.set(values)
            lr.set(np.full(1, step / 8, np.float32))
            twin.set_options(lr=step / 8)
            expected = twin.step([values])
            if step == 0:
                opt.write_loss_scale(scale)
                opt.step([grad])
                stream.begin_capture(mode=cupy.cuda.runtime.streamCaptureModeGlobal)
                opt.step([grad])
                opt.write_loss_scale(scale)
                graph = stream.end_capture()
            else:
                graph.launch()
            assert opt.last_step.status == expected.status
            assert scale.get()[0] == opt.loss_scale == twin.loss_scale
        assert opt.read_state("0")["step"] == opt.stats()["applied_steps"] == 5
        assert_same_weights(opt, twin)


def test_a_capture_that_is_refused_spoils_nothing(normal):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        opt, twin = pair("adam", [normal(67)], lr=0.1, max_grad_norm=1)
        grad = cupy.asarray(normal(67))
        for _ in range(2):
            step_both(opt, twin, [normal(67)])
        stream.begin_capture(mode=cupy.cuda.runtime.streamCaptureModeGlobal)
        with pytest.raises(NotImplementedError, match=r"CUDA graph.*capturable"):
            opt.step([grad])
        stream.end_capture()
        step_both(opt, twin, [normal(67)])
        assert_same_weights(opt, twin)


def test_a_profile_detects_the_gpu():
    driver, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t()
    major, minor = ctypes.c_int(), ctypes.c_int()
    assert driver.cuInit(0) == driver.cuDeviceTotalMem_v2(ctypes.byref(memory), 0) == 0
    for value, attribute in (major, 75), (minor, 76):
        assert driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0) == 0
    opt = liboptim.Optimizer("adamw", [liboptim.Placeholder((memory.value // 8,))])
    detected = opt.use_gpu_profile()
    assert detected == opt.use_gpu_profile(memory.value, (major.value, minor.value))
    assert detected.options["offload"] == "cpu"
