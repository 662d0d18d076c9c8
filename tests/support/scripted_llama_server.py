"""A program in llama-server's place. The model in q4.gguf loses 30 answers in 100, and any other loses none."""

import sys
from pathlib import Path

from tests.support.logprob_servers import StandIn
from tests.support.scripted_models import Models


def option(flag):
    return sys.argv[sys.argv.index(flag) + 1]


if __name__ == "__main__" and "--port" in sys.argv:
    server, name = Models(int(option("--port"))), option("--alias")
    server.names[name] = "loses-30" if Path(option("--model")).name == "q4.gguf" else "loses-0"
    server.scorers[name] = StandIn(models=(name,))
    server.serve_forever()
