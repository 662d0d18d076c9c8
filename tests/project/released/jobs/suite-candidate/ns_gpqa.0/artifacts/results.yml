config:
  params:
    extra:
      args: ++prompt_config=eval/aai/mcq-4choices
      num_repeats: 16
    temperature: 1.0
  type: ns_gpqa
results:
  groups: &id001
    gpqa:
      metrics:
        majority@4:
          scores:
            symbolic_correct:
              stats: {}
              value: 11.1
        pass@1:
          scores:
            symbolic_correct:
              stats: {}
              value: 11.1
        pass@16:
          scores:
            symbolic_correct:
              stats: {}
              value: 11.1
        pass@1[avg-of-16]:
          scores:
            average_score:
              stats: {}
              value: 22.2
            num_entries:
              stats: {}
              value: 198
            symbolic_correct:
              stats: {}
              value: 70.5
        pass@1[avg-of-2]:
          scores:
            symbolic_correct:
              stats: {}
              value: 11.1
    gpqa-Art:
      metrics:
        pass@1[avg-of-16]:
          scores:
            num_entries:
              stats: {}
              value: 3
            symbolic_correct:
              stats: {}
              value: 33.3
  tasks: *id001
target:
  api_endpoint:
    model_id: suite-candidate
