"""Whether this machine has the engine that a config starts."""

import shutil

from nelcraft.catalog.engines import Engine, engine_of
from nelcraft.execute.preflight.probe import Host, Probe, Setting, Subject


def probe_engine(setting: Setting) -> list[Probe]:
    engine = engine_of(str(setting.config.root.get("deployment", "command").text))
    return probe_program(engine, setting) if engine and setting.here else []


def probe_program(engine: Engine, setting: Host) -> list[Probe]:
    subject = Subject("engine", engine.title)
    if shutil.which(engine.program, path=setting.environment.get("PATH")):
        return [subject.passed(f"`{engine.program}` is on PATH")]
    if engine.installed_on_demand:
        return [subject.skipped("`launch --here` installs it into nelcraft's cache on first use")]
    advice = "install it, or give `new` a GGUF file, which nelcraft can serve by itself, or an endpoint"
    return [subject.failed(f"`{engine.program}` is not on PATH; {advice}")]
