"""Prints pip constraints that pin each requirement of pyproject.toml to the lowest version it allows."""

import itertools
import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in itertools.chain(project["dependencies"], *project["optional-dependencies"].values()):
    if bound := re.fullmatch(r"([\w-]+)(?:\[.*\])?>=(.+)", requirement):
        print(f"{bound[1]}=={bound[2]}")
