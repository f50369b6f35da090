include: _common_yaml
task: drop
dataset_kwargs: {data_files: {test: words.jsonl}}
doc_to_text: "Drop a letter from {{word}}. How many are left?"
doc_to_target: "{{(word | length) - 1}}"
repeats: 3
filter_list:
  - name: none
    filter:
      - function: majority_vote
      - function: take_first
