cd deploy
(umask 077; echo "POSTGRES_PASSWORD=$(openssl rand -hex 24)
PREFECT_AUTH_STRING=admin:$(openssl rand -hex 24)" > .env)
docker compose build
docker compose up --detach
docker compose exec server mem token --project shop --name ci
