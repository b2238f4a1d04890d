cat > no-new-dependencies.md <<'END'
---
id: no-new-dependencies
name: No new dependencies
trigger: governance.enter
mode: blocking
---
Reject a change that adds a dependency without saying why.
END
poimen skills save no-new-dependencies.md
poimen skills list
