"""As much of CuPy as the tests use, over the CUDA driver alone, which may be the stand-in.

An array holds a NumPy twin for its layout, and exports the twin's DLPack capsule, pointed at the
GPU. As in CuPy, each device has a current stream, and work is queued on that.
"""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_int32, c_size_t, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np

DLPACK_CUDA, LEGACY_STREAM, NON_BLOCKING = 2, 1, 1
GLOBAL, RELAXED = 0, 2  # Modes of capture.
TENSOR_OFFSET = 32  # In a DLManagedTensorVersioned.

_driver = ctypes.CDLL("libcuda.so.1")
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_devices = [0]  # The last is current.
_streams = {}  # By device.


def _call(name, *arguments):
    status = getattr(_driver, name)(*arguments)
    assert status == 0, f"{name} gave {status}"


@contextmanager
def _context(device):
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    _call("cuCtxPushCurrent_v2", context)
    yield
    _call("cuCtxPopCurrent_v2", byref(context))


@contextmanager
def _use_device(device):
    _devices.append(device)
    yield
    _devices.pop()


def _device_count():
    count = c_int32()
    _call("cuDeviceGetCount", byref(count))
    return count.value


def _current_stream(device):
    return _streams.get(device) or SimpleNamespace(ptr=0)


class _Stream:
    def __init__(self, non_blocking):
        self.device, handle = _devices[-1], c_void_p()
        with _context(self.device):
            _call("cuStreamCreate", byref(handle), NON_BLOCKING if non_blocking else 0)
        self.ptr = handle.value

    def begin_capture(self, mode=RELAXED):
        with _context(self.device):
            _call("cuStreamBeginCapture_v2", c_void_p(self.ptr), mode)

    def end_capture(self):
        graph, executable = c_void_p(), c_void_p()
        with _context(self.device):
            _call("cuStreamEndCapture", c_void_p(self.ptr), byref(graph))
            _call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
            _call("cuGraphDestroy", graph)

        def launch():
            with _context(self.device):
                _call("cuGraphLaunch", executable, c_void_p(_current_stream(self.device).ptr))

        return SimpleNamespace(launch=launch)

    def __enter__(self):
        self._outer, _streams[self.device] = _streams.get(self.device), self
        return self

    def __exit__(self, *_):
        _streams[self.device] = self._outer


class Location(ctypes.Structure):
    _fields_ = (
        *(("data", c_uint64), ("device_type", c_int32), ("device_id", c_int32)),
        *(("ndim", c_int32), ("dtype", c_int32)),
        *(("shape", c_void_p), ("strides", ctypes.POINTER(ctypes.c_int64))),
    )


class ndarray:
    def __init__(self, whole, twin, device, address):
        self._whole, self._twin, self._device, self.address = whole, twin, device, address
        self.shape, self.dtype = twin.shape, twin.dtype

    def __getitem__(self, index):
        return ndarray(self._whole, self._twin[index], self._device, self.address)

    def __dlpack_device__(self):
        return DLPACK_CUDA, self._device

    def __dlpack__(self, *, stream, max_version):
        assert stream == (_current_stream(self._device).ptr or LEGACY_STREAM)
        capsule = self._twin.__dlpack__(max_version=max_version)
        tensor = capsule_pointer(capsule, b"dltensor_versioned") + TENSOR_OFFSET
        location = Location.from_address(tensor)
        location.data += self.address.value - self._whole.ctypes.data
        location.device_type, location.device_id = self.__dlpack_device__()
        for axis, stride in enumerate(self._twin.strides):  # CuPy divides them as unsigned.
            location.strides[axis] = stride % 2**64 // self.dtype.itemsize
        return capsule

    def get(self):
        self._copy("cuMemcpyDtoHAsync_v2", c_void_p(self._whole.ctypes.data), self.address)
        return self._twin.copy()

    def set(self, values):
        self._twin[...] = values
        self._copy("cuMemcpyHtoDAsync_v2", self.address, c_void_p(self._whole.ctypes.data))

    def _copy(self, function, destination, source):
        stream = c_void_p(_current_stream(self._device).ptr)
        with _context(self._device):
            _call(function, destination, source, c_size_t(self._whole.nbytes), stream)
            _call("cuStreamSynchronize", stream)


def asarray(values):
    """Its memory is never freed."""
    whole, address = np.array(values, order="C"), c_uint64()
    with _context(_devices[-1]):
        _call("cuMemAlloc_v2", byref(address), c_size_t(whole.nbytes))
    array = ndarray(whole, whole, _devices[-1], address)
    array._copy("cuMemcpyHtoDAsync_v2", address, c_void_p(whole.ctypes.data))
    return array


cuda = SimpleNamespace(
    Device=_use_device,
    Stream=_Stream,
    get_current_stream=_current_stream,
    runtime=SimpleNamespace(getDeviceCount=_device_count, streamCaptureModeGlobal=GLOBAL),
)

_call("cuInit", 0)
