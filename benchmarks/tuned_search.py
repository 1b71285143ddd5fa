"""Time a whole program that searches with chromadb: alone, under `run`, and after `tune --check`.

    python benchmarks/tuned_search.py

The program is tests/retrieval.py, which is also the check. It indexes six documents and answers questions one
by one, and MiniLM's published int8 file lies beside its model. Each time is of a whole process, with warm
caches. Exits 1 if the answers differ or the target is missed.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from common import in_turns, median_ratio, print_table, scratch, seconds

TARGET = 2
ORTPOLICY = [sys.executable, "-m", "ortpolicy"]
PROGRAM = [sys.executable, str(Path(__file__).resolve().parent.parent / "tests/retrieval.py")]
PLAIN, GOVERNED, TUNED = "Plain", "Under `run`, no rules", "After `tune --check`"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--questions", type=int, default=72, help="that the timed program answers")
    parser.add_argument("--rounds", type=int, default=5, help="0 only tunes")
    parser.add_argument("--budget", default="300", help="tune's own")
    parser.add_argument("--out", type=Path, help="keep tune's rules here, or use those that are here")
    flags = parser.parse_args()
    # Nothing is prepared from a file in the system's temporary folder, so the model lies elsewhere.
    with scratch() as folder, tempfile.TemporaryDirectory(dir=Path.home()) as home:
        from chroma_support import chroma_home

        env = os.environ | chroma_home(home, int8=True)
        run = partial(subprocess.run, env=env, check=True)
        out = flags.out or folder
        if not (out / "rules.yaml").exists():
            tune = [
                *ORTPOLICY,
                "tune",
                "--out",
                out,
                "--budget",
                flags.budget,
                "--check",
                shlex.join(PROGRAM),
            ]
            print(f"`tune` took {seconds(partial(run, stdout=sys.stderr), [*tune, '--', *PROGRAM]):.0f} s.")
        if not flags.rounds:
            return 0
        ways = {
            PLAIN: [],
            GOVERNED: [*ORTPOLICY, "run", "--"],
            TUNED: [*ORTPOLICY, "run", "--policy", out / "rules.yaml", "--"],
        }
        answers = set()

        def timer(way):
            command = [*way, *PROGRAM, str(flags.questions // 6)]
            return lambda _round: seconds(lambda: answers.add(run(command, stdout=subprocess.PIPE).stdout))

        for way in ways.values():
            run([*way, *PROGRAM], stdout=subprocess.DEVNULL)
        times = in_turns({name: timer(way) for name, way in ways.items()}, flags.rounds)
    if len(answers) != 1:
        sys.exit(f"the answers differ: {answers}")
    gains = {name: median_ratio(times[PLAIN], each) for name, each in times.items()}
    rows = [[name, f"{median(each):.2f} s", f"{gains[name]:.2f}"] for name, each in times.items()]
    print_table(["", f"chromadb, {flags.questions} questions", "Gain"], rows)
    print(f"Target, at least {TARGET}: {'met' if gains[TUNED] >= TARGET else 'missed'}.")
    return 0 if gains[TUNED] >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
