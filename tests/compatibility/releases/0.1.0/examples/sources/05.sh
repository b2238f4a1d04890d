git log -5 | mem learn -
./report.sh | mem learn - --name report.md
./export.sh | mem learn - --name tickets.jsonl
mem unlearn stdin:///report.md
