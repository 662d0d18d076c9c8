"""Runs the benchmarks of the config's `gym` section, one after another, against one model server."""


class JobError(Exception):
    pass
