export POIMEN_POSTGRES_URL=postgresql://poimen:PASSWORD@db.example.com/poimen
export POIMEN_OPENSEARCH_URL=https://poimen:PASSWORD@search.example.com:9200
mem doctor     # checks both
mem rebuild    # moves this project to them; repeat with --project for each
mem status     # Index: postgres+opensearch
