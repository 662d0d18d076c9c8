"""A GDPVal rollout's files, and what its judges said of them."""

from pathlib import Path

from nelcraft.model.fields import field_at
from nelcraft.model.sample import Sample
from nelcraft.readers.gym.files import RunFiles, find_within

_FINISHING_TOOLS = ("finish", "abandon_task_finish")


def find_deliverables(files: RunFiles, sample: Sample) -> Path | None:
    """The folder of a rollout's deliverables, if this copy of the run has it."""
    recorded = sample.judgement.deliverables if sample.judgement else None
    return find_within(recorded, files.folders) if recorded else None


def ran_out_of_turns(files: RunFiles, sample: Sample) -> bool:
    """By the agent's own record beside the deliverables, or else by how the transcript ends."""
    if not sample.judgement:
        return False
    folder = find_deliverables(files, sample)
    if folder and (record := find_within("finish_params.json", [folder])) and record.is_file():
        with record.open("rb") as file:
            return file.read(16).strip() == b"null"
    return sample.last_tool not in (None, *_FINISHING_TOOLS)


def rationale(reply: object) -> tuple[str, str] | None:
    """Where the judge's reasons are from, and their text."""
    source = "the judge's rationale"
    if stated := field_at(reply, "overall_rationale"):
        return source, str(stated)
    if answers := _list_at(reply, "raw_responses"):
        return source, str(answers[0])
    # The run is submission B in even trials and A in odd ones. A vote for the other one says why it lost.
    votes = [
        ("BA"[trial % 2], str(answer))
        for matchup in _list_at(reply, "per_ref_repeat")
        for trial, answer in enumerate(_list_at(matchup, "raw_responses"))
    ]
    if not votes:
        return None
    side, answer = min(votes, key=lambda vote: (f"BOXED[{vote[0]}]" in vote[1], "BOXED[TIE]" in vote[1]))
    return f"{source}, with this run as submission {side}", answer


def _list_at(fields: object, name: str) -> list[object]:
    value = field_at(fields, name)
    return value if isinstance(value, list) else []
