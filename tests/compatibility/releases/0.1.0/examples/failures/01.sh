echo "ModuleNotFoundError: No module named 'yaml'" > failure.log
mem capture --cmd "pytest -q" --exit 1 --output-file failure.log
mem capture --cmd "pip install pyyaml" --exit 0
mem capture --cmd "pytest -v | tail" --exit 0
mem resolve
