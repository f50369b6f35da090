task: sums
dataset_path: json
dataset_kwargs:
  data_files:
    train: examples.jsonl
    test: sums.jsonl
output_type: generate_until
training_split: train
fewshot_split: train
test_split: test
num_fewshot: 3
description: "Answer with a number."
doc_to_text: "Question: {{question}}\nAnswer:"
doc_to_target: answer
generation_kwargs:
  until: ["Question:"]
  max_gen_toks: 16
filter_list:
  - name: first-number
    filter:
      - function: regex
        regex_pattern: "(\\d+)"
      - function: take_first
  - name: whole
    filter:
      - function: take_first
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
