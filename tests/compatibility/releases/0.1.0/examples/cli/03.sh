mem unlearn notes/
