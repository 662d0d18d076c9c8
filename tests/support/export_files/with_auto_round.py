"""Usage: with_auto_round.py MODEL SCHEME OUTPUT. It writes the files of AutoAWQ and AutoGPTQ, which need a GPU."""

import shutil
import sys
from pathlib import Path

from auto_round import AutoRound


def main(source, scheme, output, _text):
    rounding = AutoRound(source, scheme="W4A16", group_size=64, iters=0, disable_opt_rtn=True, device_map="cpu")
    rounding.quantize_and_save("saved", format=f"auto_{scheme.removeprefix('AutoRound ').lower()}")
    shutil.move(next(Path("saved").rglob("config.json")).parent, output)


main(*sys.argv[1:])
