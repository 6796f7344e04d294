"""Programs that the harness starts in fresh processes, and their calling convention."""

import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path


def serve(main: Callable[..., Mapping[str, object]]) -> None:
    """Call `main` with the JSON keywords in the first argument; save its result to the second.

    The result goes to a file because the loaders are free to print.
    """
    keywords, result_path = sys.argv[1:]
    Path(result_path).write_text(json.dumps(main(**json.loads(keywords))))
