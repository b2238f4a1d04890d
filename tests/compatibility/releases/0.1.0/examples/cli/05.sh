mem query "port already in use" --limit 3
mem query "port already in use" --floor 0.6 --tag ci --level L1 --level L2
mem query --mode lexical -- --legacy-peer-deps
