mem learn notes/ --dry-run
mem learn notes/
mem learn notes/ --level R --chunk-size 500
