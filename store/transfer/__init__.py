"""Moving history in and out. These calls block; in a running bot, use `asyncio.to_thread`."""

from store.transfer.copying import backup, copy
from store.transfer.exporting import export
from store.transfer.importing import import_file

__all__ = ["backup", "copy", "export", "import_file"]
