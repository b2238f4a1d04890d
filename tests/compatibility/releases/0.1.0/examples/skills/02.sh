poimen skills show governance > governance.md
$EDITOR governance.md
poimen skills save governance.md
