# Each kind of request that goes to plain completions.
group: all_kinds
task:
  - task: facts
    metric_list:
      - {metric: acc_norm, aggregation: mean, higher_is_better: true}
      - {metric: acc, aggregation: mean, higher_is_better: true}
      - {metric: exact_match, aggregation: mean, higher_is_better: true}
  - task: last_word
    output_type: loglikelihood
    doc_to_text: "{{question}}"
    doc_to_target: " {{options[right]}}"
    <<: &data
      dataset_path: json
      dataset_kwargs: {data_files: {test: facts.jsonl}}
      test_split: test
  - task: whole_text
    output_type: loglikelihood_rolling
    doc_to_text: ""
    doc_to_target: question
    <<: *data
  - task: written
    output_type: generate_until
    doc_to_text: "Question: {{question}}\nAnswer:"
    doc_to_target: "{{options[right]}}"
    generation_kwargs: {until: ["\n"], max_gen_toks: 4}
    metric_list:
      - {metric: exact_match, aggregation: mean, higher_is_better: true}
    <<: *data
