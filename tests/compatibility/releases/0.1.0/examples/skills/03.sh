poimen skills save data/example-skills/release-notes.md
poimen skills trigger release-notes --param since=v1.4.0
