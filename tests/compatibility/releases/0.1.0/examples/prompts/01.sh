poimen prompt list                  # the roles, their files and their variables
poimen prompt render judge          # as text, with sample values
poimen prompt render judge --json   # as the request
