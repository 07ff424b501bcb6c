"""numba's cache of compiled kernels, made safe against damaged files: a kernel is then compiled again."""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core import caching, serialize


class _CheckedFiles(caching.IndexDataCacheFile):
    """Machine code with a damaged byte would crash the process, so each file carries a checksum."""

    def _load_index(self) -> dict[Any, str]:
        try:
            return dict(super()._load_index())
        except Exception:  # a damaged pickle may raise anything
            return {}

    def save(self, key: Any, data: Any) -> None:
        content = serialize.dumps(data)
        super().save(key, (zlib.crc32(content), content))

    def load(self, key: Any) -> Any:
        try:
            checksum, content = super().load(key)
            return pickle.loads(content) if zlib.crc32(content) == checksum else None
        except Exception:  # there is no entry, or it is damaged
            return None


class KernelCache(caching.FunctionCache):
    """One kernel's cache. Raises RuntimeError if neither the package's nor the user's cache folder is writable."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # on a full disk the kernel still runs
            super().save_overload(sig, data)
