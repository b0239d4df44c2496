"""The SQL that the manual offers for pasting."""

import re
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "sql.md").read_text(encoding="utf-8")

QUESTIONS = dict(
    re.findall(r"^### ([^\n]+\?)\n.*?```sql\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE)
)


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)
