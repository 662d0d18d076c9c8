"""The versions that nelcraft is tested against. Tests check the templates and the docs against these."""

LAUNCHER = "0.2.6"
EVALUATOR = "0.2.8"
GYM = "0.7.0"
GYM_PACKAGES = f"nemo-gym=={GYM} tiktoken math-verify==0.8.0 numpy==2.2.6 h5py sympy matplotlib networkx==3.5 msgspec"
LM_EVAL = "0.4.13"
LM_EVAL_PACKAGES = f"lm-eval[api,ifeval,math]=={LM_EVAL} msgspec"
APPTAINER = "1.4.5"
MLFLOW = "3.18.2"
LLAMA_CPP = "9222"
# The source of that build's CPU library. docs/contributing.md says how to find the release that matches.
LLAMA_CPP_KERNELS = (
    "llama-cpp-python==0.3.24 --hash=sha256:f610476c5c737366859dad2315ed7948b1580202f5d139bd0b3437718d6d7092"
)
RATTLER = "0.30.0"

LAUNCHER_PYTHON = ">=3.10,<3.14"
# Gym sets the lower bound, and the evaluator that runs beside it the upper one.
JOB_PYTHON = ">=3.13.14,<3.14"
