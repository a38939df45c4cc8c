"""Writing a file so that a reader, or a crash, finds the old text or the new, and never a part."""

from __future__ import annotations

import os
import uuid
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    draft = Path(path).with_name(f".{Path(path).name}.{uuid.uuid4().hex}")
    try:
        # A path that the text names may hold bytes that are no UTF-8.
        with draft.open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
