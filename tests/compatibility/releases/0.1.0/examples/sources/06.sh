mem learn notes/ NOTES.md --watch
