group: words
task:
  - letters
  # One of lm-eval's own tasks has this name too.
  - drop
aggregate_metric_list:
  - metric: exact_match
    weight_by_size: true
