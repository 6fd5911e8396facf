"""Compiled kernels are kept, and are never stale."""

import os
import shutil
import subprocess
import sys

from prismd.pipeline import jit

INNER = "from prismd.pipeline.jit import kernel\n@kernel\ndef inner():\n    return {}\n"
OUTER = """
import logging
from inner import inner, kernel
logging.basicConfig(level=logging.INFO)
@kernel
def outer():
    return inner()
print(outer())
"""


def test_the_cache_lies_where_systemd_says_and_follows_a_change_in_another_file(tmp_path):
    def run(value):
        (tmp_path / "code/inner.py").write_text(INNER.format(value))
        command = [sys.executable, "-B", tmp_path / "code/outer.py"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return int(done.stdout), "compiling" in done.stderr

    environment = os.environ | {"CACHE_DIRECTORY": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    (tmp_path / "code").mkdir()
    (tmp_path / "code/outer.py").write_text(OUTER)
    assert [run(1), run(1), run(2)] == [(1, True), (1, False), (2, True)]
    assert any((tmp_path / "cache").rglob("*.nbi"))
    assert not any((tmp_path / "code").rglob("*.nbi"))


def test_the_cache_follows_a_change_in_another_folder_of_the_pipeline(tmp_path):
    def run(value):
        (tmp_path / "prismd/pipeline/near/inner.py").write_text(INNER.format(value))
        command = [sys.executable, "-B", "-m", "prismd.pipeline.far.outer"]
        return int(subprocess.check_output(command, cwd=tmp_path, env=environment))

    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for folder in "near", "far":
        (tmp_path / "prismd/pipeline" / folder).mkdir(parents=True)
    (tmp_path / "prismd/__init__.py").touch()
    shutil.copy(jit.__file__, tmp_path / "prismd/pipeline")
    outer = OUTER.replace("from inner", "from prismd.pipeline.near.inner")
    (tmp_path / "prismd/pipeline/far/outer.py").write_text(outer)
    assert [run(1), run(2)] == [1, 2]
