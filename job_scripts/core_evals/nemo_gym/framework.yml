framework: {name: nemo_gym, pkg_name: nemo_gym}
defaults: {command: "{{config.params.extra.nemo_gym.command}}", config: {params: {}}, target: {api_endpoint: {}}}
evaluations: [{name: nemo_gym, defaults: {config: {type: nemo_gym, supported_endpoint_types: [chat]}}}]
