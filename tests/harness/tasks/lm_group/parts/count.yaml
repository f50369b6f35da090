include: _common_yaml
task: count
tag: letters
dataset_kwargs: {data_files: {test: words.jsonl}}
doc_to_text: !function utils.how_many
doc_to_target: "{{word | length}}"
num_fewshot: 1
fewshot_split: test
