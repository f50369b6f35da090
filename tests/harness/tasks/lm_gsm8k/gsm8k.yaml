# A test puts test.jsonl beside this file. The last number of a reply is its answer.
task: gsm8k
dataset_path: json
dataset_kwargs:
  data_files:
    test: test.jsonl
output_type: generate_until
test_split: test
doc_to_text: question
doc_to_target: "{{answer.split('####')[-1] | trim}}"
generation_kwargs:
  until: []
  max_gen_toks: 128
filter_list:
  - name: last-number
    filter:
      - function: regex
        regex_pattern: '-?\d[\d,]*(?:\.\d+)?'
        group_select: -1
      - function: take_first
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
    regexes_to_ignore: [","]
