"""The log lines that mean something, and what each means.

Every pattern is matched at the start of a line, once its prefixes are gone. The logs also quote the job's own
script, the tasks and the policy's commands, so words in the middle of a line prove nothing.
"""

from nelcraft.readers.launcher.signatures.gym import GYM_SIGNATURES
from nelcraft.readers.launcher.signatures.job import JOB_SIGNATURES

# The first that matches a line gives its meaning. Of two faults with one code, the earlier here is reported.
SIGNATURES = GYM_SIGNATURES + JOB_SIGNATURES
