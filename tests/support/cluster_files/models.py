"""The rehearsal's scripted policy and judge, with two faults that a test turns on by creating a file.

Called as `vllm serve` is. The files are in the folder that $CONTROLS names:
  slow     the policy works on three tasks, and keeps the others waiting
  revoked  the judge refuses every key
"""

import argparse
import json
import os
import time
from http import HTTPStatus
from pathlib import Path

from nelcraft.launcher.rehearsal.gdpval_script import ScriptedWork, task_in
from nelcraft.launcher.rehearsal.scripted_server import Handler, ScriptedServer

CONTROLS = Path(os.environ["CONTROLS"])
tasks_seen = {}


class FaultyHandler(Handler):
    def complete(self, role, request):
        if role == "judge" and (CONTROLS / "revoked").exists():
            return self.send(HTTPStatus.UNAUTHORIZED, {"error": {"message": "This key has been revoked."}})
        if role == "policy":
            task = task_in(json.dumps(request["messages"]))
            tasks_seen.setdefault(task)
            while task not in list(tasks_seen)[:3] and (CONTROLS / "slow").exists():
                time.sleep(0.2)
        return super().complete(role, request)


parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
parser.add_argument("--served-model-name", default="")
options, _ = parser.parse_known_args()
server = ScriptedServer(
    options.port, options.served_model_name, ScriptedWork(float(os.environ["LEVEL"])), CONTROLS / "requests.jsonl"
)
server.RequestHandlerClass = FaultyHandler
server.serve_forever()
