"""Running code in a fresh process."""

import os
import subprocess
import sys


def start(code, cwd=None, **environment):
    environment = {name: str(value) for name, value in {**os.environ, **environment}.items() if value is not None}
    return subprocess.Popen([sys.executable, "-c", code], cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True)


def output(process):
    try:
        text = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert process.returncode == 0, text
    return text
