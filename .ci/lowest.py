"""Prints pip constraints that hold each dependency at the lowest version that we allow."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = (needs for name, needs in project["optional-dependencies"].items() if name != "test")
for requirement in sorted(set(project["dependencies"]).union(*extras)):
    if bound := re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement):
        print(f"{bound[1]}=={bound[2]}")
