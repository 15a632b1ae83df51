"""Tests and lessons get a disk cache of their own, and leave the user's alone."""

import os
import tempfile

_cache = tempfile.TemporaryDirectory(prefix="kaio_nb-", ignore_cleanup_errors=True)
os.environ["KAIO_CACHE_DIR"] = _cache.name
