"""`run --profile`"""

import json
import re

from tests.support import DEVICE, INTERPRETED
from torch_tritonops.profiling.stretches import paired_times

# The scope spans every stretch, and the child is forked inside one.
LOOP = f"""
import os, time, torch, torch_tritonops as tto
from torch_tritonops.profiling import stretches
if {INTERPRETED}:
    stretches.gpus_in_use, stretches.synchronize = lambda: [0], lambda gpus: None
tensor, seen = torch.randn(2, 3, 6, 6, device={DEVICE!r}), []
with torch.profiler.record_function("epoch"):
    while len(seen) < 6:
        torch.nn.functional.unfold(tensor, 3)
        if seen[-1:] != [is_on := tto.is_enabled()]:
            seen.append(is_on)
    if not os.fork():
        os._exit(0)
print(seen)
"""


def test_it_switches_an_unedited_program_off_and_on_and_gives_the_table(app):
    output, errors = app.command(LOOP, "run", "--profile", "--report-file=out.json", "app.py")
    assert output == f"{[True, False] * 3}\n"
    assert re.search(r"\nop +accelerated +declined.*\nim2col +[1-9]", errors)
    assert "Toggling" not in errors
    (row,) = json.loads((app.folder / "out.json").read_text())["profile"]
    assert (
        ("saved, ms" in errors) == (not INTERPRETED) == bool(row["native_ms"] and row["enabled_ms"])
    )


def test_only_kinds_of_call_that_were_seen_both_ways_are_compared():
    samples = [
        *[("roll", "large", False, 8.0)] * 3,
        ("roll", "large", True, 2.0),
        ("roll", "large", None, 99.0),
        ("roll", "small", False, 1.0),
        ("roll", "small", True, 0.5),
        ("roll", "once", True, 99.0),
        ("cat", "once", False, 99.0),
    ]
    assert paired_times(samples) == {"roll": (4 * 8 + 2 * 1, 4 * 2 + 2 * 0.5)}
