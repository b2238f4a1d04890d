echo 'the-leaked-token' > leaked.txt
mem purge --matching leaked.txt --dry-run
mem purge --matching leaked.txt --yes
