mem forget --author dev
mem forget --author dev --undo
