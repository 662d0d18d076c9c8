format: 1
references:
  model_a: {deliverables: /shared/references/model_a, elo: 1150.5, source: made up}
