include: _common_yaml
task: vowels
tag: letters
dataset_kwargs: {data_files: {test: words.jsonl}}
process_docs: !function utils.first_three
doc_to_text: "How many vowels has {{word}}?"
doc_to_target: "{{word | select('in', 'aeiou') | list | length}}"
