"""Compiled kernels are kept, and are never stale or damaged."""

import os
import resource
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
    assert any((tmp_path / "cache").rglob("*.kernel"))
    assert not any((tmp_path / "code").rglob("*.kernel"))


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


MANY = """
import logging
from prismd.pipeline.jit import kernel
logging.basicConfig()
@kernel
def double(x):
    return 2 * x
print(double(1), double(1.5), double(2j), *double.stats.cache_hits.values())
"""


def run_many(tmp_path, cache, **options):
    (tmp_path / "many.py").write_text(MANY)
    command = [sys.executable, "-B", tmp_path / "many.py"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert done.stdout.startswith("2 3.0 4j"), done.stderr
    return len(done.stdout.split()) - 3, done.stderr


def test_a_cache_that_a_power_cut_has_damaged_heals(tmp_path):
    run_many(tmp_path, tmp_path / "cache")
    empty, cut, zeroed = (tmp_path / "cache").rglob("*.kernel")
    os.truncate(empty, 0)
    os.truncate(cut, 1_000)
    with zeroed.open("r+b") as file:
        file.seek(512)
        file.write(bytes(1_024))
    assert [run_many(tmp_path, tmp_path / "cache") for _ in range(2)] == [(0, ""), (3, "")]


def test_kernels_run_without_a_cache_that_is_full_or_cannot_be_made(tmp_path):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    _, full = run_many(tmp_path, tmp_path / "cache", preexec_fn=fill_the_disk)
    _, refused = run_many(tmp_path, tmp_path / "many.py/cache")
    assert full.count("File too large") == refused.count("Not a directory") == 1


def test_a_kernel_may_call_any_compiled_function_and_leaves_numba_as_it_was(tmp_path):
    (tmp_path / "calls.py").write_text(CALLS)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for _ in "compiled", "cached":
        command = [sys.executable, "-B", tmp_path / "calls.py"]
        assert (
            subprocess.check_output(command, env=environment, text=True) == "9.0 1.5 7 4.0 True\n"
        )


CALLS = """
import gc, numba, numpy as np
from prismd.pipeline.jit import kernel
plain, ufunc = numba.njit(lambda x: x + 1), numba.vectorize(lambda x: 2 * x)
@kernel
def pick(values, index):
    return values[index]  # only a constant can index this tuple
@kernel
def half(x):
    return max(x, 0) / 2
@kernel
def outer(x):
    return half(x) + pick((None, 1.0), 1) + ufunc(np.ones(3)).sum() + plain(-x)
@numba.njit
def own(x):
    return half(max(x, 0))
print(outer(-1), half(3), plain(6), own(8), gc.isenabled())
"""


SEARCH = """
import numpy as np, prismd
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    prismd.detect(np.random.default_rng(0).random((40, 40, 12)) + 1, np.arange(12.0) + 1)
functions = {each.data["dispatcher"] for _, each in compiled.buffer}
print(*(each.__name__ for each in functions if "no_cpython_wrapper" not in each.targetoptions))
"""


def test_what_the_second_core_compiles_is_what_a_search_needs(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-m", "prismd.pipeline.first_run"], env=environment, check=True)
    ahead = {path.name.partition("-")[0] for path in tmp_path.rglob("*.kernel")}
    compiled = subprocess.check_output([sys.executable, "-c", SEARCH], env=environment, text=True)
    assert "_paint" in ahead and len(ahead) > 1
    assert "difference" in compiled and not ahead & {*compiled.split()}
