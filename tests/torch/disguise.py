"""Passes PyTorch's CPU tensors off as CUDA tensors, since PyTorch cannot use the stand-in driver.

liboptim reads tensors through DLPack's table of C functions, which is replaced here. A storage is
copied to the GPU when liboptim first sees it. Scalars of float64 are counts, and stay as they are.
"""

import ctypes
from ctypes import POINTER, PYFUNCTYPE, c_char_p, c_int, c_int32, c_void_p, py_object

import torch

import fake_cupy as cupy

NAME = b"dlpack_exchange_api"

View = PYFUNCTYPE(c_int, py_object, POINTER(cupy.Location))
CurrentStream = PYFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class Table(ctypes.Structure):
    _fields_ = (("unchanged", c_void_p * 5), ("view", View), ("current_stream", CurrentStream))


class Disguise:
    def __init__(self, monkeypatch):
        real = Table.from_address(
            cupy.capsule_pointer(torch.Tensor.__dlpack_c_exchange_api__, NAME)
        )
        self._real_view = real.view
        self._table = Table(real.unchanged, View(self._view), CurrentStream(self._current_stream))
        self._copies = {}  # By the storage's address: its bytes, and their copy on the GPU.
        capsule = new_capsule(ctypes.addressof(self._table), NAME, None)
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", capsule)
        monkeypatch.setattr(torch, "disguise", self, raising=False)  # Which keeps the table alive.

    @property
    def storages(self):
        return len(self._copies)

    def download(self):
        for on_cpu, on_gpu in self._copies.values():
            on_cpu[:] = on_gpu.get()

    def upload(self, *tensors):
        """What PyTorch has written to these."""
        for tensor in tensors:
            on_cpu, on_gpu = self._copies[tensor.untyped_storage().data_ptr()]
            on_gpu.set(on_cpu)

    def _view(self, tensor, out):
        status = self._real_view(tensor, out)
        if tensor.ndim == 0 and tensor.dtype == torch.float64:
            return status
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._copies:
            on_cpu = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
            self._copies[storage.data_ptr()] = on_cpu, cupy.asarray(on_cpu)
        out[0].data += self._copies[storage.data_ptr()][1].address.value - storage.data_ptr()
        out[0].device_type, out[0].device_id = cupy.DLPACK_CUDA, 0
        return status

    def _current_stream(self, _device_type, device, out):
        out[0] = cupy.cuda.get_current_stream(device).ptr
        return 0
