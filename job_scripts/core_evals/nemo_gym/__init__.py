"""The `nemo_gym` task, as the evaluator looks it up."""
