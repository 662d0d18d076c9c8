"""A study's endpoints: which model each one serves, and which fields of a request they all accept."""

import ipaddress
import json
import socket
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from nelcraft.base.documents import Problem
from nelcraft.base.progress import Progress
from nelcraft.base.redaction import redact
from nelcraft.base.wording import excerpt
from nelcraft.config.inputs import CHAT_ROUTE
from nelcraft.model.fields import field_at
from nelcraft.model.run import Run
from nelcraft.places.place import StudyJob
from nelcraft.runner.client import NoResponse, send
from nelcraft.runner.endpoint import refused_fields
from nelcraft.runner.run import KEY_VARIABLES, MODEL_CHANGED, changed_model
from nelcraft.study.file import ModelEntry, Study
from nelcraft.study.record import EndpointRecord, StudyRecord
from nelcraft.study.workspace import Workspace

SAME_SERVER = "same-checkpoint"
_SECONDS_FOR_A_LIST = 5
# In a server's list of models, these tell apart two that have one name.
_DETAILS = ("root", "meta.size", "meta.n_params", "digest")


def listed_models(url: str, key: str | None) -> list[dict[str, Any]]:
    """Empty if the server does not say."""
    with suppress(NoResponse, TimeoutError, ValueError, KeyError, TypeError):
        models = json.loads(send(f"{_base(url)}/models", None, key, _SECONDS_FOR_A_LIST).content)["data"]
        return [model for model in models if model["id"]]
    return []


def note_what_they_serve(workspace: Workspace, environment: Mapping[str, str]) -> None:
    """An endpoint that cannot be reached now is taken to be as it was."""
    entries = [entry for entry in workspace.study.models if entry.is_endpoint]

    def look_at(entry: ModelEntry) -> tuple[str | None, list[str]]:
        models = listed_models(entry.model or "", environment.get(KEY_VARIABLES["policy"]))
        chosen = [model for model in models if model["id"] == (entry.served_name or entry.name)] or models
        return _described(chosen[0]) if len(chosen) == 1 else None, _addresses(entry.model or "", resolve=True)

    with ThreadPoolExecutor(8) as pool:
        for entry, (serves, addresses) in zip(entries, pool.map(look_at, entries), strict=True):
            known = workspace.record.endpoints.setdefault(_key(entry), EndpointRecord())
            known.addresses = addresses
            known.serves_now = serves or known.serves_now
            if not known.first_served or not workspace.record.has_run(entry.name):
                known.first_served = known.serves_now


def endpoint_problems(
    study: Study, record: StudyRecord, candidate: ModelEntry, answered_by: Mapping[str, str | None]
) -> Iterator[Problem]:
    """Why no comparison with the baseline would mean anything. `answered_by` is by the models' names in the study."""
    pair = [entry for entry in (study.baseline, candidate) if entry.is_endpoint]
    known = [record.endpoints.get(_key(entry), EndpointRecord()) for entry in pair]
    for entry, each in zip(pair, known, strict=True):
        if each.first_served != each.serves_now:
            yield Problem(MODEL_CHANGED, f"{entry.name}: {changed_model(each.first_served, each.serves_now)}")
    if len(pair) < 2 or SAME_SERVER in study.allow:
        return
    ours, theirs = (
        set(each.addresses or _addresses(entry.model or "")) for entry, each in zip(pair, known, strict=True)
    )
    models = [{each.first_served for each in known}, {answered_by.get(entry.name) for entry in pair}]
    if ours & theirs and (same := next((names for names in models if len(names) == 1 and all(names)), None)):
        yield Problem(
            SAME_SERVER,
            f"{study.baseline.name} and {candidate.name} are both {excerpt(same.pop())} at {min(ours & theirs)}, so "
            "only noise can differ; give the candidate the URL of its own server",
        )


def agree_on_requests(
    workspace: Workspace,
    needed: Sequence[StudyJob],
    given: Sequence[Run],
    environment: Mapping[str, str],
    progress: Progress,
) -> bool:
    """Note the one form of request that all sides can have, and return whether that is a new one.

    `given` holds the runs of a baseline that has run already.
    """
    record, key = workspace.record, environment.get(KEY_VARIABLES["policy"])
    jobs = [job for job in workspace.jobs if job.job]
    theirs = [run for run in given if any(run.benchmark in job.benchmarks for job in jobs)]
    left_out = {*record.left_out, *(name for run in theirs for name in run.left_out)}
    for each in jobs:
        if job := each.job:
            asks = each in needed and job.server is None
            refused = refused_fields(job, job.model.source or "", key) if asks else []
            if new := sorted({*refused, *job.left_out} - left_out):
                progress(f"{each.name} refuses the request fields {', '.join(new)}, so no model gets them")
                left_out.update(new)
    agreed = min([record.request_format, *(run.request_format for run in theirs)]), sorted(left_out)
    is_new = agreed != (record.request_format, record.left_out)
    record.request_format, record.left_out = agreed
    return is_new


def _key(entry: ModelEntry) -> str:
    return f"{entry.name} {entry.served_name or entry.name} {entry.model}"


def _base(url: str) -> str:
    return url.rstrip("/").removesuffix(CHAT_ROUTE)


def _described(model: Mapping[str, Any]) -> str:
    details = [str(value) for name in _DETAILS if (value := field_at(model, name)) and value != model["id"]]
    return redact(f"{model['id']} ({', '.join(details)})" if details else str(model["id"]))


def _addresses(url: str, *, resolve: bool = False) -> list[str]:
    """Each as HOST:PORT/PATH."""
    parts = urlsplit(_base(url))
    port, hosts = parts.port or (443 if parts.scheme == "https" else 80), {parts.hostname or ""}
    with suppress(OSError, UnicodeError):
        hosts |= {str(found[4][0]) for found in socket.getaddrinfo(parts.hostname, port)} if resolve else set()
    return sorted({f"{_plain_host(host)}:{port}{parts.path}" for host in hosts})


def _plain_host(host: str) -> str:
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_unspecified:
            return "127.0.0.1"
    return "127.0.0.1" if host in ("localhost", "::1") else host
