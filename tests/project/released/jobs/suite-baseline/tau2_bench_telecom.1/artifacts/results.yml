config:
  params:
    extra:
      n_samples: 8
      user:
        api_key: USER_API_KEY
        model_id: ${suite.user_model}
        url: ${suite.user_url}/chat/completions
    parallelism: 16
    temperature: 1.0
  type: tau2_bench_telecom
results:
  groups: &id001
    tau2_bench_telecom:
      metrics:
        avg_reward:
          scores:
            avg_reward:
              stats: {}
              value: 0.111
        pass@1:
          scores:
            pass@1:
              stats:
                stderr: 0.02
              value: 0.62
        pass@2:
          scores:
            pass@2:
              stats: {}
              value: 0.222
  tasks: *id001
target:
  api_endpoint:
    model_id: suite-baseline
