mem add "Port 8080 is taken in CI; use 8081." --source chat://42 --tag ci --meta ticket=17
mem show 50ae3a
mem forget 50ae3a
mem forget 50ae3a --undo
mem add "Port 8080 is taken in CI; use 9090." --supersedes 50ae3a
