make services          # needs micromamba; installs about 800 MB from conda-forge, once
. ./.services.env      # sets both variables
make services-stop     # the data stays
