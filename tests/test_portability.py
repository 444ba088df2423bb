"""The tests themselves run on a machine with a GPU, and on Windows."""

import re
from pathlib import Path

import torch

from rlbook.training.runtime import resolve_device

# On Windows these are missing, or they end the process that they aim at.
POSIX_ONLY = r"os\.kill(pg)?\(|\.send_signal\(|signal\.SIG(KILL|HUP)"
SKIPS = r"mark\.posix|skip(if)?\("


def test_a_test_stays_on_the_cpu_unless_it_names_a_device(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: torch.ones(1))
    assert resolve_device("auto", is_heavy=True).type == "cpu"


def test_files_that_send_signals_skip_on_windows():
    paths = Path(__file__).parent.rglob("test_*.py")
    texts = {path.name: path.read_text("utf-8") for path in paths}
    senders = [name for name in texts if re.search(POSIX_ONLY, texts[name])]
    assert senders
    assert [n for n in senders if not re.search(SKIPS, texts[n])] == []
