. .venv/bin/activate
mem run -- python3 --version
mem learn data/knowledge
mem add "Port 8080 is taken in CI; use 8081." --tag ci
mem query "why does the server not start in CI?" --limit 3
mem rebuild
