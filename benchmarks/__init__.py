"""Speed beside peers, measured in one run: python -m benchmarks

Every run starts from an empty disk cache of its own, so that compiling is really timed.
"""

import os
import tempfile

_cache = tempfile.TemporaryDirectory(prefix="kaio_nb-", ignore_cleanup_errors=True)
os.environ["KAIO_CACHE_DIR"] = _cache.name
