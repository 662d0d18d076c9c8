exact_answer:
  resources_servers:
    exact_answer: {entrypoint: app.py, domain: knowledge}
exact_answer_agent:
  responses_api_agents:
    simple_agent:
      entrypoint: app.py
      max_steps: 1
      resources_server: {type: resources_servers, name: exact_answer}
      model_server: {type: responses_api_models, name: policy_model}
exact_answer_environment:
  environment_servers:
    legacy_agent:
      entrypoint: app.py
      agent_server: {type: responses_api_agents, name: exact_answer_agent}
