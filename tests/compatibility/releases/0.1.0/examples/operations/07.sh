mkdir -p "$POIMEN_HOME/log" && tar -xzf - -C "$POIMEN_HOME" || exit
for project in $(ls -A "$POIMEN_HOME/log"); do
  mem rebuild --project "$project" || failed=1
done
# The databases may also hold projects that were made after the backup.
projects=$(mem status --json | python -c 'import json; print(*json.load(open(0))["projects"])') || exit
for project in $projects; do
  [ -d "$POIMEN_HOME/log/$project" ] || mem rebuild --project "$project" || failed=1
done
for project in $projects; do
  mem verify --project "$project" || failed=1
done
exit "${failed:-0}"
