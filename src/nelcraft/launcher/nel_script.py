"""Run by the pinned launcher's Python: the `nel` command, with PyYAML's parser in C.

With the parser in Python, most of a launch goes into reading the launcher's own table of tasks.
"""

import functools

import yaml

if __name__ == "__main__":
    yaml.safe_load = functools.partial(yaml.load, Loader=yaml.CSafeLoader)
    from nemo_evaluator_launcher.cli.main import main

    raise SystemExit(main())
