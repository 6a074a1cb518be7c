import random
import re

import pytest

from workbench_mcp import diff


def patched(old, text):
    lines, result, at = old.splitlines(), [], 0
    for line in text.splitlines()[2:]:
        if hunk := re.fullmatch(r"@@ -(\d+),(\d+) .*", line):
            start = int(hunk[1]) - (hunk[2] != "0")
            result, at = result + lines[at:start], start
            continue
        if line[0] != "+":
            assert lines[at] == line[1:]
            at += 1
        result += [line[1:]] if line[0] != "-" else []
    return result + lines[at:]


@pytest.mark.parametrize("seed", range(6))
def test_a_whole_diff_of_a_long_text_turns_the_old_into_the_new(seed):
    chance = random.Random(seed)
    old = [chance.choice(["", "}", f"line {n}", f"line {n}"]) for n in range(2_500)]
    new = old.copy()
    for _ in range(4**seed):
        at, longest = chance.randrange(len(new)), chance.choice([2, 2, 2, 200 >> seed])
        added = [f"new {chance.random()}" for _ in range(chance.randrange(1, longest))]
        new[at : at + chance.randrange(longest)] = added
    texts = ["".join(f"{line}\n" for line in lines) for lines in (old, new)]
    assert patched(texts[0], diff.unified("a", "a", *texts, whole=True)) == new
