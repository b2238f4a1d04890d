prefect work-pool create poimen --type process
prefect --no-prompt deploy --all
prefect worker start --pool poimen
prefect deployment run ingest/ingest --param 'paths=["/data/notes"]' --param project=shop
