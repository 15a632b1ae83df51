"""Tests and lessons get a disk cache of their own, and leave the user's alone."""

import os
import signal
import tempfile

_cache = tempfile.TemporaryDirectory(prefix="kaio_nb-", ignore_cleanup_errors=True)
os.environ["KAIO_CACHE_DIR"] = _cache.name

# A shell starts a background job with Ctrl-C ignored, and tests of endless kernels would then hang.
signal.signal(signal.SIGINT, signal.default_int_handler)
