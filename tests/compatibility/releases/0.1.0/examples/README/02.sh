make quickstart                  # installs into .venv, plays the story above, then learns notes
make quickstart FOLDER=~/notes   # the same, on your own notes
make test
