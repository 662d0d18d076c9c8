"""nelcraft's public functions and result types. docs/reference.md says what stays stable."""

from nelcraft.analysis.compare.compare import compare
from nelcraft.analysis.compare.results import CompareResult
from nelcraft.analysis.health.examine import CheckReport
from nelcraft.analysis.score.results import ScoreResult
from nelcraft.analysis.score.score import score
from nelcraft.assemble.gdpval import new_gdpval
from nelcraft.assemble.gym import new_gym
from nelcraft.assemble.install import InstallReport, install
from nelcraft.assemble.model import Model
from nelcraft.assemble.suite import new_suite
from nelcraft.assemble.writing import NewReport
from nelcraft.base.errors import NelcraftError
from nelcraft.checkpoints.diff import DiffResult, diff
from nelcraft.drift.measure import DriftResult, drift
from nelcraft.execute.cache import CacheReport, cache
from nelcraft.execute.check import check
from nelcraft.execute.launch import LaunchReport, launch
from nelcraft.execute.preflight.engine import PreflightReport, preflight
from nelcraft.execute.rehearsal.run import RehearsalReport, rehearse
from nelcraft.execute.remote import local_copy
from nelcraft.execute.stop import StopResult, stop
from nelcraft.execute.upload import UploadReport, upload
from nelcraft.lint.engine import lint
from nelcraft.lint.findings import LintReport
from nelcraft.report.compare_files import write_reports
from nelcraft.study.commands import check_study, compare_study, launch_study, stop_study
from nelcraft.study.new import NewStudyReport, new_study
from nelcraft.study.status import StudyReport

__all__ = [
    "CacheReport",
    "CheckReport",
    "CompareResult",
    "DiffResult",
    "DriftResult",
    "InstallReport",
    "LaunchReport",
    "LintReport",
    "Model",
    "NelcraftError",
    "NewReport",
    "NewStudyReport",
    "PreflightReport",
    "RehearsalReport",
    "ScoreResult",
    "StopResult",
    "StudyReport",
    "UploadReport",
    "cache",
    "check",
    "check_study",
    "compare",
    "compare_study",
    "diff",
    "drift",
    "install",
    "launch",
    "launch_study",
    "lint",
    "local_copy",
    "new_gdpval",
    "new_gym",
    "new_study",
    "new_suite",
    "preflight",
    "rehearse",
    "score",
    "stop",
    "stop_study",
    "upload",
    "write_reports",
]
