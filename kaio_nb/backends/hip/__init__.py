"""Runs our HIP on AMD GPUs, through hiprtc and the HIP runtime."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kaio_nb.backends.hip.api import Api

if TYPE_CHECKING:
    from kaio_nb.backends.hip.backend import HipBackend


def create(index: int = 0) -> HipBackend:
    api = Api(index)
    from kaio_nb.backends.hip.backend import HipBackend

    return HipBackend(api)
