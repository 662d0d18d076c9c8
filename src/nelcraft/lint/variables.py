"""The environment variables that a container has without a declaration."""

import re

# Set by bash, the image, Slurm or the launcher.
_ALWAYS_SET = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TERM|LANG|PWD|OLDPWD|TMPDIR|HOSTNAME|HOSTTYPE|MACHTYPE|OSTYPE|E?UID|PPID|S?RANDOM|SECONDS"
    r"|LINENO|IFS|REPLY|OPT(?:ARG|IND)|PIPESTATUS|FUNCNAME|SHELLOPTS|SHLVL|PS\d|EPOCH\w+|MAPFILE|_|VIRTUAL_ENV"
    r"|(?:LD_LIBRARY_|LIBRARY_|PYTHON|MAN|CLASS|C|PKG_CONFIG_)?PATH"
    r"|(?:BASH|LC_|SLURM|CUDA_|NVIDIA_|CONDA_|PMIX?_|OMPI_)\w*(?<!PATH)|\w*MASTER_IP|\w*ALL_NODE_IPS|PROC_ID"
    r"|NODES_PER_INSTANCE|NEMO_EVALUATOR_DATASET_DIR|cmd|code"
)
# What sbatch and srun set inside a job. Users also start the names of their own variables with SLURM_.
_SET_BY_SLURM = re.compile(
    r"SLURMD_NODENAME|SLURM_(?:JOBID|NODELIST|NNODES|NTASKS\w*|NPROCS|PROCID|LOCALID|NODEID|GTIDS|RESTART_COUNT"
    r"|JOB_(?:ID|NAME|NODELIST|NUM_NODES|CPUS_PER_NODE|GPUS|ACCOUNT|PARTITION|QOS|USER|[UG]ID|(?:START|END)_TIME)"
    r"|(?:ARRAY|STEP|SUBMIT|TASK|TASKS|CPUS|GPUS|MEM)_\w+|GPUS)"
)


def is_always_set(name: str) -> bool:
    return bool(_ALWAYS_SET.fullmatch(name))


def is_set_by_slurm(name: str) -> bool:
    return bool(_SET_BY_SLURM.fullmatch(name))
