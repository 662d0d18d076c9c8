"""The keys, servers and flags of NeMo Gym that GDPVal uses. A test checks them against the pinned Gym."""

from typing import Literal

ValueKind = Literal["number", "switch", "other"]

AGENT = "gdpval_stirrup_agent.responses_api_agents.stirrup_agent"
RESOURCES = "gdpval_resources_server.resources_servers.gdpval"
PROXY = "responses_api_models.openai_model"
POLICY = "policy_model.responses_api_models.vllm_model"
SINGLE_JUDGE = "gdpval_judge_model"
PANEL = ("gdpval_gpt55_judge_model", "gdpval_gemini31_judge_model", "gdpval_claude48_judge_model")
DEFAULT_MODELS = {
    SINGLE_JUDGE: "gcp/google/gemini-3.1-pro-preview",
    PANEL[0]: "openai/openai/gpt-5.5",
    PANEL[1]: "gcp/google/gemini-3.1-pro-preview",
    PANEL[2]: "aws/anthropic/bedrock-claude-opus-4-8",
}
DEFAULT_JUDGE_HOST = "inference-api.nvidia.com"
DEFAULT_CONTEXT = 262_144
DEFAULT_CONCURRENCY = 32
TOKEN_LIMITS = ("responses_create_params.max_output_tokens", f"{AGENT}.max_completion_tokens_cap")
DEFAULT_SAMPLING = {"temperature": 1.0, "top_p": 0.95}
CONFIGS = ("gdpval", "benchmarks/gdpval/config.yaml", "responses_api_models/vllm_model/configs/vllm_model.yaml")
OWN_CONFIG = r"(?:^|/)(?:benchmarks/\w+/config\.yaml|(?:responses_api_\w+|resources_servers)/\w+/configs/[\w.-]+)$"


def _keys(numbers: str = "", switches: str = "", others: str = "") -> dict[str, ValueKind]:
    lists: dict[ValueKind, str] = {"number": numbers, "switch": switches, "other": others}
    return {key: kind for kind, keys in lists.items() for key in keys.split()}


TOP_LEVEL = _keys(
    numbers="""
    dispatch_budget_s drain_margin_s global_aiohttp_connector_limit global_aiohttp_connector_limit_per_host
    global_aiohttp_intended_concurrency global_aiohttp_intended_concurrency_per_host
    global_aiohttp_tcp_keepalive_idle_seconds global_aiohttp_tcp_keepalive_interval_seconds
    global_aiohttp_tcp_keepalive_probes health_check_workers limit max_resident_rollout_tasks
    num_prepare_benchmark_processes num_samples_in_parallel
    """,
    switches="""
    count_missing_rollouts_as_zero disable_aggregation disable_health_check dispatch_longest_first
    global_aiohttp_client_request_debug interleave_repeats num_repeats_add_seed overwrite_metrics_conflicts
    require_complete resume_from_cache retain_results_in_memory retry_invalid_judge_responses
    retry_terminal_timeouts reuse_existing_data_preparation route_failures_to_sidecar should_download
    upload_rollouts use_cached_prepared_benchmarks
    """,
    others="""
    agent_map agent_name allow_openai_version_skew allow_unsupported_pairing cache_dir config_paths
    count_failure_classes_as_zero data_source default_host disallowed_ports dry_run environment_routing_mode
    environment_server_name environment_server_routes fan_out head_server head_server_deps
    health_check_ignored_checks hf_token input_jsonl_fpath mlflow_experiment_name mlflow_run_name
    mlflow_tracking_token mlflow_tracking_uri mode model_call_capture_dir model_endpoint_readiness_timeout_seconds
    multistage nemo_gym_log_dir num_repeats observability_enabled output_dirpath output_jsonl_fpath
    pip_install_verbose policy_api_key policy_base_url policy_model_name port_range_high port_range_low
    prepare_script_args prompt_config python_version ray_head_node_address responses_create_params results_dir
    rollout_collection_driver server_spinup_timeout_seconds skills skip_venv_if_present skip_verification
    skip_verification_reward split task_data_validation uv_cache_dir uv_lock_timeout_seconds uv_pip_set_python
    uv_venv_dir verbose wandb_api_key wandb_name wandb_project
    """,
)
EVERY_SERVER = _keys(
    others="datasets domain entrypoint host name num_workers port description value verified allowed_agents"
)
_AGENT = _keys(
    numbers="""
    agent_max_turns apptainer_memory_limit_mb completion_token_buffer concurrency context_window_tokens
    max_completion_tokens_cap min_compaction_summary_words min_completion_tokens session_close_retry_window_seconds
    skip_verification_reward swebench_tests_timeout tavily_max_sweeps temperature top_p
    """,
    switches="""
    count_eval_missing_as_loss enable_thinking execute_only judge_only prompt_estimator_truncate_history_thinking
    rerun_incomplete skip_verification token_id_capture truncation_recovery
    """,
    others="""
    container_formatter gdpval_container_path missing_eval_task_ids model_id model_server persist_deliverables_dir
    resources_server system_prompt_template task tavily_api_key tool_accesses user_prompt_template
    """,
)
_RESOURCES = _keys(
    numbers="""
    judge_max_images_per_request judge_pdf_max_pages judge_pdf_render_dpi judge_sampling_seed num_comparison_trials
    preconvert_max_concurrent reference_elo rubric_structured_formatting_retries rubric_structured_num_trials
    """,
    switches="""
    count_eval_missing_as_loss expose_tools_over_mcp judge_handles_audio judge_handles_video judge_pdf_include_text
    judge_reference_files_from_eval judge_reference_files_recursive persist_raw_judge_responses
    preconvert_office_to_pdf strict_comparison_trials
    """,
    others="""
    judge_media_mode judge_model_server judge_panel judge_prompt_template_fpath
    judge_responses_create_params_overrides missing_eval_task_ids on_missing_av_judge reference_deliverables_dir
    reference_models reward_mode rubric_scoring_mode
    """,
)
_PROXY = _keys(
    numbers="max_concurrent_requests max_http_attempts",
    switches="drop_input_reasoning_items",
    others="""
    extra_body openai_api_key openai_base_url openai_default_headers openai_model
    token_id_capture_non_generating_requests
    """,
)
_POLICY = _keys(
    numbers="endpoint_check_interval_s endpoint_connection_retries endpoint_stale_grace_s",
    switches="""
    continue_final_assistant_message forward_request_chat_template_kwargs forward_session_id_as_conversation_id
    is_responses_native preserve_reasoning_in_assistant_content propagate_context_overflow_errors
    render_chat_template replace_developer_role_with_system request_prompt_and_generation_token_ids
    return_token_id_information sequential_reasoning_allowed supply_prefix_token_ids use_completions_api
    uses_interleaved_reasoning uses_reasoning_parser
    """,
    others="""
    api_key audio_root base_url chat_template_kwargs default_headers endpoint_file extra_body model reasoning_field
    sampling_overrides token_id_capture_non_generating_requests tokenizer
    """,
)
MULTISTAGE = _keys(
    numbers="seed",
    switches="enabled nested_tasks retry_inprocess reuse_cached_deliverables",
    others="column columns dataset_path distribution_path stages",
)
REFERENCE = _keys(numbers="elo", others="deliverables_dir")
REQUEST = _keys(
    numbers="max_output_tokens max_tool_calls temperature top_logprobs top_p",
    switches="background parallel_tool_calls store",
    others="""
    context_management conversation include input instructions metadata model moderation previous_response_id prompt
    prompt_cache_key prompt_cache_retention reasoning safety_identifier service_tier stream stream_options text
    tool_choice tools truncation user
    """,
)

SERVERS: dict[str, dict[str, ValueKind]] = {
    AGENT: _AGENT,
    RESOURCES: _RESOURCES,
    POLICY: _POLICY,
    **{f"{judge}.{PROXY}": _PROXY for judge in (SINGLE_JUDGE, *PANEL)},
}
CHOICES = {
    "split": ("train", "validation", "benchmark"),
    f"{RESOURCES}.reward_mode": ("rubric", "comparison"),
    f"{RESOURCES}.rubric_scoring_mode": ("binary", "structured"),
    f"{RESOURCES}.judge_media_mode": ("native_pdf", "images_and_text"),
    f"{RESOURCES}.on_missing_av_judge": ("error", "warn"),
}

# The variables that GDPVal's config reads for a key; the first that is set wins.
VARIABLES = {
    f"{AGENT}.gdpval_container_path": ("GDPVAL_CONTAINER_PATH",),
    f"{AGENT}.persist_deliverables_dir": ("PERSIST_DELIVERABLES_DIR",),
    f"{AGENT}.execute_only": ("EXECUTE_ONLY",),
    f"{AGENT}.judge_only": ("JUDGE_ONLY",),
    f"{AGENT}.rerun_incomplete": ("RERUN_INCOMPLETE",),
    f"{RESOURCES}.judge_sampling_seed": ("JUDGE_SAMPLING_SEED",),
    **{f"{judge}.{PROXY}.openai_base_url": ("JUDGE_BASE_URL",) for judge in (SINGLE_JUDGE, *PANEL)},
    **{f"{judge}.{PROXY}.openai_api_key": ("JUDGE_API_KEY",) for judge in (SINGLE_JUDGE, PANEL[0], PANEL[2])},
    f"{PANEL[1]}.{PROXY}.openai_api_key": ("JUDGE_GEMINI_API_KEY", "JUDGE_API_KEY"),
    f"{SINGLE_JUDGE}.{PROXY}.openai_model": ("JUDGE_MODEL_NAME",),
    f"{PANEL[0]}.{PROXY}.openai_model": ("JUDGE_GPT_MODEL",),
    f"{PANEL[1]}.{PROXY}.openai_model": ("JUDGE_GEMINI_MODEL",),
    f"{PANEL[2]}.{PROXY}.openai_model": ("JUDGE_CLAUDE_MODEL",),
}

# The flags of `gym eval run` that stand for a key.
FLAGS = {
    "--agent": "agent_name",
    "-a": "agent_name",
    "--concurrency": "num_samples_in_parallel",
    "--input": "input_jsonl_fpath",
    "-i": "input_jsonl_fpath",
    "--limit": "limit",
    "--max-output-tokens": "responses_create_params.max_output_tokens",
    "--model": "policy_model_name",
    "-m": "policy_model_name",
    "--model-api-key": "policy_api_key",
    "--model-url": "policy_base_url",
    "--num-repeats": "num_repeats",
    "--output": "output_jsonl_fpath",
    "-o": "output_jsonl_fpath",
    "--prompt-config": "prompt_config",
    "--resume": "resume_from_cache",
    "--split": "split",
    "--temperature": "responses_create_params.temperature",
    "--top-p": "responses_create_params.top_p",
}
SWITCHES = _keys(
    switches="""
    --allow-unsupported-pairing --disable-aggregation --interleave-repeats --no-health-check --no-serve --resume
    --verbose -v
    """
)
_OTHER_FLAGS = _keys(
    others="""
    --agent-type --benchmark --config --environment --health-check-ignore --health-check-workers --model-type
    --resources-server --search-dir
    """
)
ALL_FLAGS = FLAGS | SWITCHES | _OTHER_FLAGS
