mem add "Backups run at 02:00." --project shop
mem export shop.zip --project shop
mem import shop.zip --project copy
