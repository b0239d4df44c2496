"""Shows how far a long job has come."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from store.progress import Count, Progress


@contextmanager
def shown_progress(first: str = "Reading", *, shown: bool = True) -> Iterator[Progress | None]:
    """A bar and a running count, on a terminal only. The bar pulses while the total is unknown."""
    if not (shown and sys.stderr.isatty()):
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = "{task.description}", progress.BarColumn(), progress.TaskProgressColumn()
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(first, total=None)

        def tell(stage: str, count: int) -> None:
            share = count.share if isinstance(count, Count) else None
            total = None if share is None else 1
            bar.update(task, description=f"{stage}: {count:,}", total=total, completed=share)

        yield tell
