docker compose exec -T server poimen-backup > poimen.tar.gz
kubectl --namespace poimen exec deploy/poimen -- poimen-backup > poimen.tar.gz
POIMEN_HOME=~/.local/share/poimen deploy/backup.py > poimen.tar.gz
