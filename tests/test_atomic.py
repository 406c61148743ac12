import os
import stat

import pytest

from inspan.atomic import replace_file
from tests.lacking import needs_modes


@needs_modes
def test_a_file_keeps_its_mode_unless_it_is_private(tmp_path):
    path = tmp_path / "new" / "file"
    replace_file(path, b"1")
    path.chmod(0o750)
    replace_file(path, b"2", durable=False)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"2", 0o750)
    replace_file(path, b"3", private=True)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"3", 0o600)


def test_a_link_is_replaced_and_its_target_is_untouched(tmp_path):
    (target := tmp_path / "target").write_bytes(b"theirs")
    (link := tmp_path / "link").symlink_to(target)
    replace_file(link, b"ours")
    assert (target.read_bytes(), link.read_bytes(), link.is_symlink()) == (b"theirs", b"ours", False)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("the disk is full")

    (path := tmp_path / "file").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="full"):
        replace_file(path, b"new")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
