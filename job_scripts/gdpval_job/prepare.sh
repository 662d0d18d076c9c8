#!/usr/bin/env bash
# Checks GDPVal's tools, and prepares its tasks and Gym's servers in the working folder.
set -eu
fail() { echo "Job setup failed: $*" >&2; exit 1; }
python -m gdpval_job.record
uv pip freeze -q --python "$GYM_ENV" >"$JOB_RESULTS/packages.txt"

python -c 'import docx, openpyxl, pptx
docx.Document().save("a.docx"); openpyxl.Workbook().save("b.xlsx"); pptx.Presentation().save("c.pptx")'
libreoffice --version
libreoffice "-env:UserInstallation=file://$PWD/office" --headless --convert-to pdf a.docx b.xlsx c.pptx >/dev/null || true
for pdf in a b c; do
  [ -s "$pdf.pdf" ] || fail "LibreOffice cannot convert Office files, so the judge would not see them"
done

if [ "${JUDGE_ONLY,,}" != true ]; then
  image=${GDPVAL_CONTAINER_PATH:-}
  apptainer --version
  apptainer -q exec --writable-tmpfs --cleanenv --pid --no-mount home,tmp,bind-paths --home /root \
    "$image" bash -c 'touch /root/probe && rm /root/probe' </dev/null ||
    fail "Apptainer cannot run the sandbox image $image; build or check it with gdpval-sif.sh"
  built_for=$(apptainer -q inspect "$image" | sed -n 's/^nelcraft.gym: //p')
  [ -n "$built_for" ] || echo "warning: the sandbox image does not say which Gym it was built for"
  [ -z "$built_for" ] || grep -qx "nemo-gym==$built_for" "$JOB_RESULTS/packages.txt" ||
    fail "the sandbox image was built for Gym $built_for; build a new one with gdpval-sif.sh"
fi

for server in responses_api_models/{vllm_model,openai_model} resources_servers/gdpval \
  responses_api_agents/stirrup_agent environment_servers/legacy_agent; do
  mkdir -p "venvs/$server" && ln -s "$GYM_ENV" "venvs/$server/.venv"
done
mkdir -p benchmarks && cp -R "$GYM_ENV"/lib/python3.13/site-packages/benchmarks/gdpval benchmarks/
[ -z "$GDPVAL_TASKS_FILE" ] || install -D "$GDPVAL_TASKS_FILE" openai/gdpval/train.jsonl
gym eval prepare --benchmark gdpval
python -m gdpval_job.record benchmarks/gdpval/data/gdpval_benchmark.jsonl
