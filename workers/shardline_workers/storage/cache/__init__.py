"""The data cache: a folder with copies of remote bytes, which the processes of a host share.

- `reading.py` puts the cache in front of remote storage, for the code that runs within `using`.
- `copies.py` stores and checks the cached bytes of one object.
- `room.py` keeps the cache within its bound, by evicting the datasets that are not in use.
- `datasets.py` records which objects each dataset has, and when it was last used.
- `folder.py` names and opens the files, with permissions that let users share them.

No process has to finish anything: the files are valid after a kill at any point. They are never
synced either, since a checksum finds whatever a power cut has lost.
"""

from .datasets import listing_hash
from .reading import CachedStorage, DataCache, current, using

__all__ = ["CachedStorage", "DataCache", "current", "listing_hash", "using"]
