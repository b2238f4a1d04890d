mem serve &
TOKEN=$(mem token --project shop)
until curl -fs http://127.0.0.1:8080/ready; do sleep 1; done

curl -fsS http://127.0.0.1:8080/memory/ingest -H "Authorization: Bearer $TOKEN" \
  -d '{"project": "shop", "source": "chat://42", "kind": "L1", "text": "Port 8080 is taken in CI."}'
curl -fsS http://127.0.0.1:8080/memory/query -H "Authorization: Bearer $TOKEN" \
  -d '{"project": "shop", "query": "port conflict", "limit": 5}'
