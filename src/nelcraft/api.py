"""nelcraft's public functions and result types. docs/reference.md says what stays stable."""

from nelcraft.analysis.compare.compare import compare
from nelcraft.analysis.compare.results import CompareResult
from nelcraft.analysis.health.examine import CheckReport
from nelcraft.analysis.score.score import ScoreResult, score
from nelcraft.base.errors import NelcraftError
from nelcraft.checkpoints.export_diff import DiffResult, diff
from nelcraft.drift.measure import DriftResult, drift
from nelcraft.launcher.check import check
from nelcraft.launcher.launch import LaunchReport, launch
from nelcraft.launcher.launched import local_copy
from nelcraft.launcher.lint.findings import LintReport
from nelcraft.launcher.lint.linter import lint
from nelcraft.launcher.preflight.run import PreflightReport, preflight
from nelcraft.launcher.rehearsal.run import RehearsalReport, rehearse
from nelcraft.launcher.stop import StopResult, stop
from nelcraft.launcher.upload import UploadReport, upload
from nelcraft.launcher.writing.drafts import NewReport
from nelcraft.launcher.writing.gdpval import new_gdpval
from nelcraft.launcher.writing.gym import new_gym
from nelcraft.launcher.writing.suite import new_suite
from nelcraft.machine.cache import CacheReport, cache
from nelcraft.machine.skill import InstallReport, install
from nelcraft.report.comparison.files import write_reports
from nelcraft.serving.model import Model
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
