"""`%kernel_info`: the backends of this machine."""

from __future__ import annotations

from typing import Any

from kaio_nb.widgets.tables import info_html, info_text
from kaio_nb.widgets.view import shape_text

from kaio_nb import backends
from kaio_nb.backends.protocol import Limits

from .record import NOT_COMPARED


def show_backends(shell: Any) -> None:
    rows = []
    for info in map(backends.describe, backends.REGISTRY):
        limits = _limits(backends.get(info.name).limits) if info.available else ""
        rows.append((info.name, info.available, info.device or info.reason, limits))
    bundle = {"text/plain": info_text(rows), "text/html": info_html(rows)}
    shell.display_pub.publish(bundle, NOT_COMPARED)


def _limits(limits: Limits) -> str:
    block, grid = (shape_text(shape, "\u00d7") for shape in (limits.block, limits.grid))
    declared, total = limits.static_shared_bytes // 1024, limits.shared_bytes // 1024
    return (
        f"block {block}, up to {limits.threads} threads · grid {grid} · "
        f"shared {declared} KiB, or {total} with dynamic"
    )
