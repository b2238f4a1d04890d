mem teach --fix "pip install pyyaml" --file failure.log
mem lookup --file failure.log --floor 0.7
mem lookup --tool pytest
