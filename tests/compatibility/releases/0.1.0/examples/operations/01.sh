docker build --file deploy/Dockerfile --tag poimen .
