"""A PyTorch optimizer's state dicts, files and copies."""

from collections import defaultdict
from typing import Any

import torch.distributed as dist

from liboptim import _native as native
from liboptim._types import FilePath
from liboptim.torch import _checkpoint, _extras, _file, _state
from liboptim.torch._base import Mirrored
from liboptim.torch._custody import State
from liboptim.torch._dtensors import is_dtensor
from liboptim.torch._mirror import Mirror, all_params


class Saving(Mirrored):
    def state_dict(self) -> dict[str, Any]:
        """torch's state dict, with the scaler, the window and the rest in its first param group.

        Offloaded state comes as copies on the CPU, which map a nameless file if it is on disk.
        """

        def add_extras(_: object, state_dict: dict[str, Any]) -> None:
            reads_slots = self._handle.holds_state or self._has_dtensors()
            with self._bound() if reads_slots else self._configured():
                self._mirror.push_params(self.param_groups)
                entries = self._handle.snapshots(state_dict["state"], wrap=False)
                _checkpoint.finish(self._handle, self.param_groups, state_dict, entries)

        # As a hook, so that the user's hooks see the whole dict.
        with self._handle.lock, self.register_state_dict_post_hook(add_extras, prepend=True):
            self._suit_distributed_checkpoints()
            return super().state_dict()

    def export_state_dict(self) -> dict[str, Any]:
        """A state dict for torch.optim: decoded moments, and no residuals or open window."""
        with self._handle.lock:
            state_dict = self.state_dict()
            with self._bound() as handle:
                return _checkpoint.export(handle, state_dict, self.param_groups)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads ours or torch.optim's, at this optimizer's widths. A refusal changes nothing."""
        state: State = {}
        extras: _extras.Extras | None = None

        # The base class would cast the state to each parameter's dtype, so it is shown none.
        def take_state(_: object, saved: dict[str, Any]) -> dict[str, Any]:
            nonlocal extras
            with self._configured():
                read = _checkpoint.read_state_dict(self._mirror, self.param_groups, saved)
            groups, loaded, extras = read
            state.update(loaded)
            ids = set(all_params(groups))
            others = {key: value for key, value in saved["state"].items() if key not in ids}
            return {"state": others, "param_groups": groups}

        def put_state(_: object) -> None:
            self.state.update(state)
            _extras.restore(self._mirror, self.param_groups, extras)
            with self._bound() as handle:
                if extras is None:
                    handle.discard()
                _state.hand_over(handle, self.state, all_params(self.param_groups))

        with (
            self._handle.lock,
            self.register_load_state_dict_pre_hook(take_state),
            self.register_load_state_dict_post_hook(put_state, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def save(self, path: FilePath) -> None:
        """Writes everything but the weights to a safetensors file, replacing it atomically."""
        with self._configured(lr=True):
            self._refuse_shards("save")
            super().save(path)

    def load(self, path: FilePath) -> None:
        """Restores what `save` wrote, matching parameters by name. A refusal changes nothing."""
        with self._configured():
            self._refuse_shards("load")
            _file.load(self._mirror, self.param_groups, self.state, path)

    def __getstate__(self) -> dict[str, Any]:
        with self._configured():
            state = super().__getstate__()
            ranks = self._mirror.ranks
            copied = _extras.get(self._handle), self._mirror.given(), ranks.apart_as_copy()
            if self._handle.holds_state:
                with self._bound() as handle:
                    state["state"] = defaultdict(dict, handle.snapshots(self.state, wrap=True))
            return {**state, _extras.KEY: copied}

    def __setstate__(self, state: dict[str, Any]) -> None:
        rest = dict(state)
        if _extras.KEY in rest:
            extras, given, apart = rest.pop(_extras.KEY)
            super().__setstate__(rest)
            self._attach(Mirror.of_given(self._rule, given))
            _extras.restore(self._mirror, self.param_groups, extras)
            self._mirror.ranks.apart = apart
            return
        # From load_state_dict(). `self` may be a wrapper that borrows another's attributes, as
        # Lightning's does. The base class would give it new ones, and hide the hooks from it.
        loaded = dict(rest.pop("state", self.state))
        self.state.clear()
        self.state.update(loaded)
        self.param_groups[:] = rest.pop("param_groups", self.param_groups)
        self.__dict__.update(rest)

    def _suit_distributed_checkpoints(self) -> None:
        """They load into the state dict of an optimizer that has taken a single micro-batch, so
        that must have every slot."""
        self._handle.settle()
        if native.optim_get_window(self._handle.c).count > 0:
            with self._bound() as handle:
                _state.complete(handle, self.state, all_params(self.param_groups))
        self._reserve_extras()

    def _reserve_extras(self) -> None:
        """A flattened distributed checkpoint restores just the keys that the groups have."""
        if self.param_groups and dist.is_available() and dist.is_initialized():
            self.param_groups[0].setdefault(_extras.KEY, None)

    def _has_dtensors(self) -> bool:
        return any(map(is_dtensor, all_params(self.param_groups)))

    def _refuse_shards(self, call: str) -> None:
        if self._has_dtensors():
            raise TypeError(
                f"{call}() cannot tell one rank's shards from another's: with DTensors, use "
                "torch.distributed.checkpoint"
            )
