"""The kernel cache under races, kills and damage."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import SIMT, finish, run_python, start_python

from pycutlass.runtime.disk_cache import cached

CONTENT = bytes(range(256)) * 4096

# Every process is building when the first one publishes. One dies between writing and renaming.
RACER = """
import os, signal, sys, time
from pathlib import Path
from pycutlass.runtime.disk_cache import cached
meeting, is_victim = Path(sys.argv[1]), sys.argv[2] == "0"
content = bytes(range(256)) * 4096
def build():
    (meeting / sys.argv[2]).touch()
    deadline = time.monotonic() + 60
    while len(list(meeting.iterdir())) < 8:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return content
if is_victim:
    os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
assert cached("key", build) == content
for _ in range(20):
    assert cached("key", bytes) == content
"""


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("PYCUTLASS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "kernels"


def must_not_build():
    pytest.fail("a sound entry was built again")


def test_entries_are_kept_by_key(folder):
    assert [cached("one", lambda: b"1"), cached("two", lambda: b"2")] == [b"1", b"2"]
    assert [cached("one", must_not_build), cached("two", must_not_build)] == [b"1", b"2"]


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda entry: b"", id="emptied"),
        pytest.param(lambda entry: entry[:32], id="only its digest"),
        pytest.param(lambda entry: entry[:-1], id="cut short"),
        pytest.param(lambda entry: entry[:999] + b"?" + entry[1000:], id="one byte changed"),
    ],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cached("key", lambda: CONTENT)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached("key", lambda: b"rebuilt") == b"rebuilt"
    assert cached("key", must_not_build) == b"rebuilt"


def test_eight_processes_race_and_one_is_killed(folder, tmp_path):
    meeting = tmp_path / "meeting"
    meeting.mkdir()
    victim, *others = [start_python(RACER, meeting, index) for index in range(8)]
    for process in others:
        finish(process)
    victim.communicate()
    assert victim.returncode == -signal.SIGKILL
    assert cached("key", must_not_build) == CONTENT


def test_a_cache_that_cannot_be_written_warns_and_works(folder):
    folder.parent.write_text("a file in the folder's place")
    with pytest.warns(UserWarning, match="set PYCUTLASS_CACHE_DIR to a writable folder"):
        assert cached("key", lambda: CONTENT) == CONTENT


def test_a_tilde_means_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYCUTLASS_CACHE_DIR", "~/x")
    cached("key", lambda: b"1")
    assert list(tmp_path.glob("*/*/*")) == [tmp_path / "home/x/kernels"]


def test_a_real_kernel_that_is_cut_short_is_rebuilt(driver, folder):
    script = f"""
        import sys, numpy as np, pycutlass
        ones = np.ones((16, 16), np.int8)
        assert (pycutlass.gemm(ones, ones.T, kernel={SIMT!r}, device=sys.argv[1]) == 16).all()
    """
    run_python(script, driver.info.label)
    entry = min(path for path in folder.parent.glob("*/*") if SIMT.encode() in path.read_bytes())
    half = entry.read_bytes()[: entry.stat().st_size // 2]
    entry.write_bytes(half)
    run_python(script, driver.info.label)
    assert entry.stat().st_size > 1.9 * len(half)


def test_a_thread_waits_for_the_one_that_is_building_its_entry(folder):
    builds = []

    def build():
        builds.append(time.sleep(0.2))
        return CONTENT

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(cached, ["key"] * 4, [build] * 4)) == {CONTENT}
    assert len(builds) == 1
